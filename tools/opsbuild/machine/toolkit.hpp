// Chooses the CUDA toolkit. One counts as complete only if it compiles a kernel with the host compiler.
#pragma once

#include <string>

#include "machine/proofs.hpp"
#include "model/machine.hpp"

namespace opsbuild {

// How far the test kernel is compiled. A cubin takes a third of the time of an object file, and leaves out only the
// host compiler's last pass. With `none`, only the folders of the toolkit that would be tested first are found.
enum class KernelTest { none, to_cubin, to_object };

struct ToolkitRequest {
  std::string home;  // --cuda-home
  KernelTest test = KernelTest::to_cubin;
  ProofFolder proofs = {};        // also for the C++ compiler
  bool keeps_nvccs_host = false;  // as under torch, CXX does not choose the host compiler
};

Toolkit probe_toolkit(const ToolkitRequest& request, const Platform& platform, const Compiler& compiler,
                      const fs::path& scratch);

}  // namespace opsbuild
