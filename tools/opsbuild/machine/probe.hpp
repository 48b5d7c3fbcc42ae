// Runs the probes, the slow ones side by side.
#pragma once

#include "machine/machine.hpp"
#include "machine/target.hpp"
#include "machine/toolkit.hpp"
#include "manifest/manifest.hpp"

namespace opsbuild {

// What it takes to judge a record, less the GPUs: Python, torch, the runtimes and the CPU.
Machine probe_host(const Target& target);

// With no torch to ask, a toolkit is looked for all the same, so that the report can show it.
inline bool wants_cuda(const Torch& torch, bool no_cuda) {
  return !no_cuda && (!torch.cuda.empty() || torch.version.empty());
}

struct ToolchainRequest {
  bool no_cuda = false;
  ToolkitRequest toolkit;
  fs::path scratch_parent;
};

// Adds the driver, ninja, the compilers, and the libraries that `ops` link with.
void probe_toolchain(const ToolchainRequest& request, const std::vector<Op>& ops, Machine& machine);

// Adds the libraries of ops that became known only after `probe_toolchain`.
void probe_libraries(const std::vector<Op>& ops, const fs::path& scratch_parent, Machine& machine);

}  // namespace opsbuild
