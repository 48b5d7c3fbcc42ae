// Chooses the CUDA toolkit. One counts as complete only if it compiles a kernel with the host compiler.
#pragma once

#include <string>

#include "machine/machine.hpp"

namespace opsbuild {

struct ToolkitRequest {
  std::string home;  // --cuda-home
  // A cubin takes a third of the time of an object file, and leaves out only the host compiler's last pass.
  bool to_object = false;
  // Where a passed probe is remembered, with the hash of all that it read. Empty to always compile.
  fs::path memory;
};

// Needs `machine`'s python, torch, cpu and compiler.
Toolkit probe_toolkit(const ToolkitRequest& request, const Machine& machine, const fs::path& scratch);

// How to get a toolkit that fits torch.
std::string toolkit_advice(const Machine& machine);

}  // namespace opsbuild
