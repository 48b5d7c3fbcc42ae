// The oldest builds say which files their compilers read, but not where they looked and found none.
#pragma once

#include <string>

#include "prefix/inputs.hpp"

namespace opsbuild {

// Why a compile might now read other files than such a build did, as a clause; empty if it would not. Any file counts
// that could be found by the name of one that was read, in `folders` or beside one of the op's own.
// _serving/oldest_builds.py is the same rule for the hook.
std::string doubt_about_searches(const Paths& own_files, const Strings& folders, const Snapshot& system);

// The system's files with no folder but "./include", so that they can be shared and still give their names.
Snapshot by_header_names(const Snapshot& system);

}  // namespace opsbuild
