// The ops of the installed DeepSpeed, as its own builders describe them. The asking is done by _deepspeed/harvest.py.
#pragma once

#include <string>

#include "machine/machine.hpp"
#include "manifest/manifest.hpp"

namespace opsbuild {

struct HarvestRequest {
  Archs archs;                     // empty where no CUDA code can be built
  bool archs_are_guessed = false;  // neither --arch nor a visible GPU gave them
  Strings cpu_flags;               // the -m flags that the ops will get
  fs::path kept;                   // a folder of earlier answers, since a new one imports torch and DeepSpeed
  bool keeps = false;              // a new answer is written there
  Strings needed;                  // ops for which a kept refusal is not taken on trust
};

// What DS_ACCELERATOR asks of this DeepSpeed; empty if it is unset, or means nothing to it.
std::string named_accelerator(const DeepSpeed& deepspeed);

// Needs the toolchain probed. Sets the machine's DeepSpeed accelerator. Throws if DeepSpeed is absent or broken.
Manifest harvest_deepspeed(const HarvestRequest& request, Machine& machine);

// The ops of the last answers kept for this DeepSpeed, whatever was asked. It runs nothing.
std::vector<Op> kept_deepspeed_ops(const fs::path& kept, const Machine& machine);

}  // namespace opsbuild
