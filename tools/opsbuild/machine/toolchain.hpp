// The second probe: finds the GPUs and the tools that build ops.
#pragma once

#include "machine/toolkit.hpp"
#include "model/machine.hpp"

namespace opsbuild {

enum class Cuda { if_torch_has_it, left_out };

// With no torch to ask, a toolkit is looked for all the same, so that the report can show it.
inline bool wants_cuda(const Torch& torch, Cuda cuda) {
  return cuda != Cuda::left_out && (!torch.cuda.empty() || torch.version.empty());
}

struct ToolchainRequest {
  Cuda cuda = Cuda::if_torch_has_it;
  ToolkitRequest toolkit;
  fs::path scratch_parent;
};

// What cannot be found or used is a `problem` in the result.
Machine probe_machine(const Platform& platform, const ToolchainRequest& request);

// Probes only the toolkit once more.
Machine with_toolkit_probed(Machine machine, const ToolchainRequest& request);

}  // namespace opsbuild
