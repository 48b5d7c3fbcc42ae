// The one instruction of the tensor cores that the kernels use. tests/emulator replaces this file.
#pragma once

#include "kernels/cuda/words.cuh"

namespace opsbuild::gpu {

// Says whether the code that is being compiled may call multiply_add<T>(). The host must not act on it, because it
// differs between the GPUs of one library.
#if __CUDA_ARCH__ >= 800
template <typename T>
constexpr bool kHasTensorCores = sizeof(T) == 2;
#else
template <typename T>
constexpr bool kHasTensorCores = false;
#endif

// c += a * b, for a 16 x 16 matrix `a` and a 16 x 8 matrix `b` of T. A whole warp calls it, and thread 4 * g + t has:
//
//   a.word[i]  row g + 8 * (i % 2), columns 2 * t + 8 * (i / 2) and the next
//   b.word[i]  column g, rows 2 * t + 8 * i and the next
//   c[i]       row g + 8 * (i / 2), column 2 * t + i % 2
//
// The products are exact, but their sum is rounded towards zero, so errors pile up over a long chain of calls.
template <typename T>
OPSBUILD_MATH void multiply_add(float (&c)[4], Words<4> a, Words<2> b) {
#define OPSBUILD_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b.word[0]), "r"(b.word[1]))
  if constexpr (std::is_same_v<T, BFloat16>) {
    OPSBUILD_MMA("bf16");
  } else {
    OPSBUILD_MMA("f16");
  }
#undef OPSBUILD_MMA
}

}  // namespace opsbuild::gpu
