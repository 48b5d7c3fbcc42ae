// Compiles Adam for each CPU instruction set.
#include "kernels/optimizer/adam.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/adam_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const AdamStep&, Threads);
}  // namespace opsbuild
