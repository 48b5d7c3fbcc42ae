// Compiles Lion for the GPU.
#include "kernels/optimizer/lion.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/lion_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
template void run(const LionStep&, Stream);
}  // namespace opsbuild
