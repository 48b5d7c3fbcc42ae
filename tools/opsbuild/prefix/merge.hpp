// Brings the builds of other prefixes into one. Each is copied aside and then published as a new build is, so no file
// that a job may have mapped is ever written to.
#pragma once

#include <vector>

#include "prefix/publish.hpp"

namespace opsbuild {

struct Merged {
  Strings published;  // for people: "fused_adam (the stable ABI, AVX2, ...)"
  size_t unchanged = 0;
  std::vector<Problem> warnings;
  std::vector<Problem> errors;  // each is about something that was left out
};

// Where several sources have the same variant of an op, the last one wins, also over the build that `prefix` has.
Merged merge_prefixes(const std::vector<Prefix>& sources, const Prefix& prefix, Effect effect);

}  // namespace opsbuild
