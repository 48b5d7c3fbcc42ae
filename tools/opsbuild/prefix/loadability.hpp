// What keeps a library from loading here that only this machine's files can tell. `opsbuild.load` learns the same from
// the dynamic loader, and says it in the same words.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// `borrowed` is `Inputs::borrowed`, and `rebuild` the command that builds the op again.
std::optional<Problem> why_unloadable(const fs::path& library, const Strings& borrowed, const Platform& platform,
                                      const std::string& rebuild);

// Two parts of that rule: a dependency is not found, and glibc gives no executable stack to a library that it opens.
Problem missing_library_problem(const std::string& name, const Torch& torch);
std::optional<Problem> refused_stack(const Elf& elf, const Platform& platform, const std::string& rebuild);

// The dynamic loader reads $ORIGIN, $LIB and $PLATFORM in a path as variables, with no way to escape them.
std::optional<Problem> has_loader_variable(const fs::path& path);

// `dependencies` are the libraries that a build needs. Opening it without its sanitizer's runtime would end the
// process.
std::optional<Problem> lacking_sanitizer(const Strings& dependencies);

// For a library on a file system that is mounted noexec.
Problem noexec_problem(const fs::path& library);

}  // namespace opsbuild
