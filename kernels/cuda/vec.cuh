// The GPU's Vec, and its loads, stores and maths. A Vec is the eight fp32 values that one thread handles at a time.
// Eight elements are one 16-byte access to a 16-bit array, or two to an fp32 array.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>

#include "kernels/common/work.hpp"

#define OPSBUILD_MATH __device__ __forceinline__

// Lanes stay in registers only if every index into them is a constant.
#ifdef __CUDACC__
#define OPSBUILD_UNROLL _Pragma("unroll")
#else
#define OPSBUILD_UNROLL
#endif

namespace opsbuild::gpu {

constexpr int kLanes = 8;

struct Vec {
  float lane[kLanes];
};

template <typename Function>
OPSBUILD_MATH Vec lanewise(Function value_of) {
  Vec result;
  OPSBUILD_UNROLL
  for (int i = 0; i < kLanes; ++i) result.lane[i] = value_of(i);
  return result;
}

OPSBUILD_MATH Vec broadcast(float value) {
  return lanewise([&](int) { return value; });
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator
#define OPSBUILD_VEC_OPERATOR(op)                                   \
  OPSBUILD_MATH Vec operator op(Vec a, Vec b) {                     \
    return lanewise([&](int i) { return a.lane[i] op b.lane[i]; }); \
  }                                                                 \
  OPSBUILD_MATH Vec operator op(Vec a, float b) {                   \
    return a op broadcast(b);                                       \
  }                                                                 \
  OPSBUILD_MATH Vec operator op(float a, Vec b) {                   \
    return broadcast(a) op b;                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
OPSBUILD_VEC_OPERATOR(+)
OPSBUILD_VEC_OPERATOR(-)
OPSBUILD_VEC_OPERATOR(*)
OPSBUILD_VEC_OPERATOR(/)
#undef OPSBUILD_VEC_OPERATOR

// The result of comparing a Vec. It only records the two sides of a < b, and where() then compares them lane by lane.
struct Less {
  Vec a;
  Vec b;
};

OPSBUILD_MATH Less operator<(Vec a, float b) {
  return {a, broadcast(b)};
}

OPSBUILD_MATH Less operator>(Vec a, float b) {
  return {broadcast(b), a};
}

OPSBUILD_MATH Vec where(Less mask, Vec yes, Vec no) {
  return lanewise([&](int i) { return mask.a.lane[i] < mask.b.lane[i] ? yes.lane[i] : no.lane[i]; });
}

OPSBUILD_MATH Vec sqrt(Vec x) {
  return lanewise([&](int i) { return sqrtf(x.lane[i]); });
}

OPSBUILD_MATH Vec exp2(Vec x) {
  return lanewise([&](int i) { return exp2f(x.lane[i]); });
}

OPSBUILD_MATH Vec max(Vec a, Vec b) {
  return lanewise([&](int i) { return fmaxf(a.lane[i], b.lane[i]); });
}

OPSBUILD_MATH Vec min(Vec a, Vec b) {
  return lanewise([&](int i) { return fminf(a.lane[i], b.lane[i]); });
}

OPSBUILD_MATH Vec abs(Vec x) {
  return lanewise([&](int i) { return fabsf(x.lane[i]); });
}

// Returns 0, 1, 2 and so on.
OPSBUILD_MATH Vec lane_numbers() {
  return lanewise([](int i) { return static_cast<float>(i); });
}

// Returns `x` in the first `count` lanes and `fill` in the others. `count` may be negative, or exceed kLanes.
OPSBUILD_MATH Vec keep(Vec x, int64_t count, float fill) {
  if (count >= kLanes) return x;
  return lanewise([&](int i) { return i < static_cast<int>(count) ? x.lane[i] : fill; });
}

OPSBUILD_MATH float decode(float x) {
  return x;
}

OPSBUILD_MATH float decode(Float16 x) {
  return __half2float(__ushort_as_half(x.bits));
}

// This converts through the raw type, because CUDA 12.1 and earlier have the bit casts of bf16 only from sm_80 on.
OPSBUILD_MATH float decode(BFloat16 x) {
  return __bfloat162float(__nv_bfloat16(__nv_bfloat16_raw{x.bits}));
}

OPSBUILD_MATH void encode(float x, float& target) {
  target = x;
}

OPSBUILD_MATH void encode(float x, Float16& target) {
  target.bits = __half_as_ushort(__float2half_rn(x));
}

OPSBUILD_MATH void encode(float x, BFloat16& target) {
  target.bits = static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(x)).x;
}

// Says whether a vector can be moved in whole words. The short last vector of a row, or one at an unaligned address, is
// moved one element at a time instead.
template <typename Word = uint4>
OPSBUILD_MATH bool is_full_and_aligned(const void* address, Lanes at) {
  return at.count == kLanes && reinterpret_cast<uintptr_t>(address) % sizeof(Word) == 0;
}

template <typename T>
constexpr int kWordsInVec = sizeof(T) * kLanes / sizeof(uint4);

// Lanes that are not read hold 0.
template <typename T>
OPSBUILD_MATH Vec load(const T* array, Lanes at) {
  const T* const source = array + at.index;
  if (!is_full_and_aligned(source, at)) return lanewise([&](int i) { return i < at.count ? decode(source[i]) : 0.0F; });

  uint4 words[kWordsInVec<T>];
  OPSBUILD_UNROLL
  for (int i = 0; i < kWordsInVec<T>; ++i) words[i] = reinterpret_cast<const uint4*>(source)[i];
  T elements[kLanes];
  memcpy(elements, words, sizeof words);
  return lanewise([&](int i) { return decode(elements[i]); });
}

template <typename T>
OPSBUILD_MATH void store(T* array, Lanes at, Vec x) {
  T* const target = array + at.index;
  T elements[kLanes];
  OPSBUILD_UNROLL
  for (int i = 0; i < kLanes; ++i) encode(x.lane[i], elements[i]);

  if (is_full_and_aligned(target, at)) {
    uint4 words[kWordsInVec<T>];
    memcpy(words, elements, sizeof words);
    // __stwb keeps this one 16-byte store. nvcc would split a plain assignment into narrow stores, to share them with
    // the other branch.
    OPSBUILD_UNROLL
    for (int i = 0; i < kWordsInVec<T>; ++i) __stwb(reinterpret_cast<uint4*>(target) + i, words[i]);
  } else {
    OPSBUILD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < at.count) target[i] = elements[i];
    }
  }
}

// Does nothing, because a GPU hides the wait for memory by running other threads.
template <typename T>
OPSBUILD_MATH void prefetch(const T* /*array*/, Lanes /*at*/) {}

}  // namespace opsbuild::gpu
