// Compiles attention for the GPU.
#include "kernels/attention/attention.hpp"

#define OPSBUILD_KERNEL "kernels/attention/attention_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
template void run(const Attention&, Stream);
}  // namespace opsbuild
