// Which GPU architectures to build for: those asked for, else the visible GPUs', else torch's own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "machine/machine.hpp"

namespace opsbuild {

struct GpuTargets {
  Archs archs;                     // the highest has PTX
  std::optional<Problem> problem;  // the toolkit cannot build them, or anything
  std::string note;                // where the list came from, unless the user gave it
  std::vector<Problem> warnings;
};

GpuTargets choose_gpu_targets(const Archs& requested, const Machine& machine);

}  // namespace opsbuild
