// Compiles Adagrad for each CPU instruction set.
#include "kernels/optimizer/adagrad.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/adagrad_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const AdagradStep&, Threads);
}  // namespace opsbuild
