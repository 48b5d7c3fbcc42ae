// Compiles LAMB for each CPU instruction set.
#include "kernels/optimizer/lamb.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/lamb_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const LambStep&, Threads);
}  // namespace opsbuild
