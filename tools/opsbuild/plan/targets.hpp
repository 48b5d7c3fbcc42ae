// Chooses the GPU architectures and the CPU level that a build is for. Pure: it reads only its arguments.
#pragma once

#include <optional>
#include <string>

#include "model/machine.hpp"
#include "model/targets.hpp"

namespace opsbuild {

// What the user has asked for.
struct TargetRequest {
  Archs archs = {};                          // --arch or TORCH_CUDA_ARCH_LIST; empty to choose
  std::optional<Problem> arch_problem = {};  // the list could not be read, so no CUDA code can be built
  bool archs_are_named = false;              // by --arch
  bool may_leave_out_archs = false;          // those of `archs` that nvcc lacks, with a warning
  std::string cpu = {};                      // --cpu, through `parse_cpu_level`; empty for the default
};

// The GPUs are those asked for, else the visible ones, else those that torch itself has code for.
Targets choose_targets(const TargetRequest& request, const Machine& machine);

// `archs` are spelled as "7.0".
Problem archs_left_out(const Strings& archs, const Toolkit& toolkit);

// The clean spelling of --cpu. Throws a usage error for a level that `family` does not have.
std::string parse_cpu_level(const std::string& text, const std::string& family);

}  // namespace opsbuild
