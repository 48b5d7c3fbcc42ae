// Compiles Lion for each CPU instruction set.
#include "kernels/optimizer/lion.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/lion_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const LionStep&, Threads);
}  // namespace opsbuild
