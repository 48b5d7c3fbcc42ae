// Compiles the row kernels for each CPU instruction set.
#include "kernels/rows/rows.hpp"

#define OPSBUILD_KERNEL "kernels/rows/rows_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const LayerNorm&, Threads);
template void run(const RmsNorm&, Threads);
template void run(const BiasGelu&, Threads);
template void run(const Softmax&, Threads);
template void run(const Rotary&, Threads);
}  // namespace opsbuild
