// Finds what is known to make a build fail before its first compile: a CMake cache that an earlier build has left, and
// a submodule that was not fetched. Many builds work all the same, so these are told only after a failure.
#pragma once

#include "session/session.hpp"

namespace opsbuild {

std::vector<Problem> find_suspicions(const fs::path& project, const Machine& machine);

// Notes them as events of the current package.
void note_suspicions(const fs::path& project, const Session& session);

}  // namespace opsbuild
