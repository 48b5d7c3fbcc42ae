// The stages of `opsbuild doctor`: find the packages, judge them, and judge the ops in the prefixes.
#pragma once

#include "report/doctor.hpp"

namespace opsbuild {

// With no `names`, it has every package that uses torch or CUDA, and the ops of each of the `prefixes`. Throws for a
// name that no package has. `options` is that of `judge_packages`.
Checkup check_environment(const Strings& names, const std::vector<NamedPrefix>& prefixes, const Platform& platform,
                          const Host& host, const std::string& options,
                          GpuCodeWanted gpu_code = GpuCodeWanted::to_judge_gpus);

// For `Report::packages`.
PackageVerdicts packages_to_report(const Platform& platform, const Host& host, const std::string& options);

}  // namespace opsbuild
