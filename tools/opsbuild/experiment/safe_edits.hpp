// The edits that `run --repair` may make: those that are known to keep what the code computes.
//
// They are the rows of diagnose/compile_table.cpp that say so, each of which gives a removed name its successor, and
// a missing #include of a header that is not the project's own.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

struct SafeEdit {
  fs::path file;
  Rewrite rewrite;  // with no old text, it only adds its header

  bool operator==(const SafeEdit&) const = default;
};

// A compiler names a file as its command does. `folder` is where it ran.
std::string with_absolute_places(const std::string& output, const fs::path& folder);

// Those that may get past the compile's first error, the likeliest first. `folder` is where the compiler ran.
std::vector<SafeEdit> safe_edits_for(const FailedWork& work, const Machine& machine, const fs::path& folder);

// It goes by tokens, so blanks make no difference. Comments, strings, longer names and #if lines are left alone.
std::string edited(std::string_view source, const Rewrite& rewrite);

}  // namespace opsbuild
