// Compiles the row kernels for the GPU.
#include "kernels/rows/rows.hpp"

#define OPSBUILD_KERNEL "kernels/rows/rows_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
OPSBUILD_ROW_KERNELS(Stream)
}  // namespace opsbuild
