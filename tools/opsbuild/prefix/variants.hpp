// How the builds of one op stand to each other: which replace which, and which hold old code.
//
// A job has no sources to compare a build with. So the builds are compared with each other: one is *outdated* once a
// later build was made from other sources, or has found its sources changed. _runtime/outdated.py is the same rule for
// the loader, and tests/data/twins/outdated.json holds both to it.
#pragma once

#include <vector>

#include "prefix/inputs.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// They are for the same machines, and need the same of the C and C++ libraries too.
bool is_same_variant(const Record& one, const Record& other);

// Whether the prefix has no more use for `earlier` once `built` is in it. Besides the same variant, that is so where
// they differ only in the C and C++ libraries, and `built` either asks no more of those, or is an edit of `earlier`.
bool takes_the_place_of(const Record& built, const Record& earlier);

// Another build of the same op, unless that is for another release of the package that the op belongs to.
bool can_speak_for(const Record& later, const Record& earlier);

// The folders, such as a Python environment or /usr/local/include, in which some of `files` lie and `root` does not.
// They are relative to `root`, and hidden.
Strings installed_folders(const fs::path& root, const Snapshot& files, const Python& python);

// The part of an earlier build's inputs that a later build can speak for. For another torch, Python, CPU family or
// glibc, a compiled library or a file in an installed folder may rightly be another one.
Inputs comparable_inputs(Inputs inputs, const Record& earlier, const Record& later);

// How `later` shows that `earlier` is outdated, as a clause; empty if it does not. Inputs that cannot be read are null.
std::string why_outdated_by(const Record& later, const Inputs* later_inputs, const Record& earlier,
                            const Inputs* earlier_inputs);

// The op's records, the newest first, with `why_outdated` filled in.
std::vector<Record> with_outdated_marked(std::vector<Record> records, const Prefix& prefix);

// Of marked records: whether this one is only what an edit has left behind, by changing the glibc or libstdc++ that the
// op needs. `build` removes such a record and `merge` does not, but no machine is waiting for it to be built again.
bool is_left_behind(const Record& record, const std::vector<Record>& records);

}  // namespace opsbuild
