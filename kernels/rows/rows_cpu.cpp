// Compiles the row kernels for each CPU instruction set.
#include "kernels/rows/rows.hpp"

#define OPSBUILD_KERNEL "kernels/rows/rows_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
OPSBUILD_ROW_KERNELS(Threads)
}  // namespace opsbuild
