// The CPU backends. Compiles the kernel file named by OPSBUILD_KERNEL once for each instruction set (ISA), and defines
// run(work, Threads), which calls the best copy that the CPU supports.
//
// Each copy has its own namespace, so the linker can never replace a baseline function with an AVX function of the same
// name, which would crash an older CPU. For the same reason every ordinary header is included before the first target
// pragma. The files included after it are fragments with no include guard, and they include only other fragments.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/common/pieces.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/scratch.hpp"
#include "kernels/cpu/split.hpp"

#define OPSBUILD_MATH inline __attribute__((always_inline))
#define OPSBUILD_RARE __attribute__((noinline))

#define OPSBUILD_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define OPSBUILD_BEGIN_TARGET(features) \
  OPSBUILD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define OPSBUILD_END_TARGET OPSBUILD_PRAGMA(clang attribute pop)
#else
#define OPSBUILD_BEGIN_TARGET(features) OPSBUILD_PRAGMA(GCC push_options) OPSBUILD_PRAGMA(GCC target(features))
#define OPSBUILD_END_TARGET OPSBUILD_PRAGMA(GCC pop_options)
#endif

namespace opsbuild::baseline {
namespace backend = baseline;
#include "kernels/cpu/baseline.hpp"

#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::baseline

#ifdef __x86_64__
OPSBUILD_BEGIN_TARGET("avx2,fma,f16c")
namespace opsbuild::avx2 {
namespace backend = avx2;
#include "kernels/cpu/avx2.hpp"

#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::avx2
OPSBUILD_END_TARGET

OPSBUILD_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
namespace opsbuild::avx512 {
namespace backend = avx512;
#include "kernels/cpu/avx512.hpp"

#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::avx512
OPSBUILD_END_TARGET
#endif

template <typename Work>
void opsbuild::run(const Work& work, Threads threads) {
  switch (active_isa()) {
#ifdef __x86_64__
    case Isa::kAvx512:
      return avx512::schedule(work, threads);
    case Isa::kAvx2:
      return avx2::schedule(work, threads);
#endif
    default:
      return baseline::schedule(work, threads);
  }
}
