// Finds the installed packages whose torch extensions were built from source, as under `opsbuild run`.
//
// An environment with no ops is not empty if it has these. Ready wheels such as torchvision's do not count, since
// almost every image has one. It only reads files.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

struct BuiltPackage {
  std::string name;
  std::optional<Problem> problem;  // why one of its libraries would not load here
};

std::vector<BuiltPackage> find_built_packages(const Platform& platform);

}  // namespace opsbuild
