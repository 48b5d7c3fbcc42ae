// Compiles Adam for the GPU.
#include "kernels/optimizer/adam.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/adam_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
template void run(const AdamStep&, Stream);
}  // namespace opsbuild
