// Compiles attention for each CPU instruction set.
#include "kernels/attention/attention.hpp"

#define OPSBUILD_KERNEL "kernels/attention/attention_kernel.hpp"
#include "kernels/cpu/each_isa.hpp"

namespace opsbuild {
template void run(const Attention&, Threads);
}  // namespace opsbuild
