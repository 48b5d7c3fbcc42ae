// Compiles the file named by OPSBUILD_KERNEL for the GPU, and defines run(work, Stream) on it.
#pragma once

#include <type_traits>

#include "kernels/cuda/launch.cuh"

namespace opsbuild::gpu {
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu

template <typename Work>
void opsbuild::run(const Work& work, Stream stream) {
  gpu::schedule(work, stream);
}
