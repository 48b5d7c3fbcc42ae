// Finds what ops need from outside their own folders: the libraries that they link, and their `dependencies`.
#pragma once

#include "model/machine.hpp"
#include "model/op.hpp"

namespace opsbuild {

// It works in `build_dir`, and keeps a stub of the driver there if an op needs one.
Libraries find_libraries(const std::vector<Op>& ops, const Machine& machine, const fs::path& build_dir);

// `name` is one of `kPackageNames`. A folder counts only if it has both the headers and the library.
Package find_package(const std::string& name, const Machine& machine);

}  // namespace opsbuild
