// Compiles the row kernels for the GPU.
#include "kernels/rows/rows.hpp"

#define OPSBUILD_KERNEL "kernels/rows/rows_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
template void run(const LayerNorm&, Stream);
template void run(const RmsNorm&, Stream);
template void run(const BiasGelu&, Stream);
template void run(const Softmax&, Stream);
template void run(const Rotary&, Stream);
}  // namespace opsbuild
