// The GPU backend. Compiles the kernel file named by OPSBUILD_KERNEL as CUDA code, and defines run(work, Stream) to
// launch it. common/backend_contract.hpp lists what the headers in this folder must define for a kernel file.
#pragma once

#include <type_traits>
#include <vector>

#include "kernels/cuda/launch.cuh"

namespace opsbuild::gpu {
namespace backend = gpu;
#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu

template <typename Work>
void opsbuild::run(const Work& work, Stream stream) {
  gpu::schedule(work, stream);
}
