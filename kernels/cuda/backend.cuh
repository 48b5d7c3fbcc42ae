// Compiles the file named by OPSBUILD_KERNEL for the GPU, and defines run(work, Stream) on it.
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
