// The commands that mend a package, which depend on how it was installed.
#pragma once

#include "packages/verdict.hpp"

namespace opsbuild {

// `options` is that of `judge_packages`.
std::string package_rebuild_command(const InstalledPackage& package, const std::string& options);

// For a verdict that has its `problem` and its `remedy`. `pinned_torch` is the torch that it was made for, if known.
std::string package_fix(const PackageVerdict& verdict, const std::string& pinned_torch, const Platform& platform,
                        const std::string& options);

}  // namespace opsbuild
