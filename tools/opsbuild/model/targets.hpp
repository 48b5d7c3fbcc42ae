// The processors that a build makes code for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/arch.hpp"
#include "support/error.hpp"

namespace opsbuild {

struct GpuTargets {
  Archs archs;                     // the highest has PTX; empty where no CUDA code is wanted
  bool are_named = false;          // by --arch, so they also narrow the architectures that a project has fixed
  Archs typed;                     // as --arch has them, so without the PTX that is always added
  bool are_guessed = false;        // neither the user nor a visible GPU gave them
  std::optional<Problem> problem;  // the toolkit is unusable, or lacks one of them
  std::string note;                // where the list came from, unless the user gave it
  std::vector<Problem> warnings;
};

// What a build makes besides the code.
struct Extras {
  bool line_information = false;  // --debug
  bool kernel_usage = false;      // ptxas describes each kernel
};

struct Targets {
  GpuTargets gpus;
  Strings cxx_flags;             // CXXFLAGS and the flags of the CPU level, in the order in which the right one wins
  Strings named_cpu_flags = {};  // those of --cpu alone
  Extras extras = {};
};

}  // namespace opsbuild
