// The GPU's Vec and its maths, which all GPU backends share. A Vec is the eight fp32 values that one thread handles at
// a time. Eight elements are one 16-byte access to a 16-bit array, or two to an fp32 array.
#pragma once

#include <cuda_runtime.h>

#include "kernels/common/work.hpp"

#define OPSBUILD_MATH __device__ __forceinline__
#define OPSBUILD_RARE __device__ __attribute__((noinline))

// Lanes stay in registers only if every index into them is a constant.
#ifdef __CUDACC__
#define OPSBUILD_UNROLL _Pragma("unroll")
#define OPSBUILD_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define OPSBUILD_UNROLL
#define OPSBUILD_DO_NOT_UNROLL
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

// sqrtf() would add a branch and a subroutine to each lane, for the last bit of the result.
OPSBUILD_MATH Vec sqrt(Vec x) {
  return lanewise([&](int i) {
#ifdef __CUDACC__
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x.lane[i]));
    return x.lane[i];
#else
    return sqrtf(x.lane[i]);
#endif
  });
}

// exp2_of() and reciprocal() are one instruction each. exp2f() and a division add several more for subnormal results.
OPSBUILD_MATH float exp2_of(float x) {
#ifdef __CUDACC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

OPSBUILD_MATH float reciprocal(float x) {
#ifdef __CUDACC__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

OPSBUILD_MATH float reciprocal_root(float x) {
  return rsqrtf(x);
}

OPSBUILD_MATH Vec exp2(Vec x) {
  return lanewise([&](int i) { return exp2_of(x.lane[i]); });
}

OPSBUILD_MATH Vec divide_roughly(Vec x, Vec y) {
  return lanewise([&](int i) { return x.lane[i] * reciprocal(y.lane[i]); });
}

// The remainder of a first guess is exact, and one correction by it gives the rounded quotient.
OPSBUILD_MATH Vec divide_exactly(Vec x, float divisor) {
  const float inverse = 1 / divisor;
  return lanewise([&](int i) {
    const float guess = x.lane[i] * inverse;
    return fmaf(fmaf(-guess, divisor, x.lane[i]), inverse, guess);
  });
}

OPSBUILD_MATH Vec round_stochastically(Vec x, uint32_t counter) {
  return lanewise([&](int i) {
    uint32_t noise = counter + i;
    OPSBUILD_SCRAMBLE(noise);
    const float rounded = __uint_as_float((__float_as_uint(x.lane[i]) + (noise >> 16)) & 0xffff0000U);
    return fabsf(x.lane[i]) < HUGE_VALF ? rounded : x.lane[i];
  });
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

// Returns `x` in the lanes [first, limit) and `fill` in the others. One instruction turns a mask's bits into
// predicates.
template <typename First, typename Limit>
OPSBUILD_MATH Vec keep(Vec x, First first, Limit limit, float fill) {
  const auto from = [](auto lane) { return 0xffU << (lane < 0 ? 0 : lane < kLanes ? static_cast<int>(lane) : kLanes); };
  const unsigned kept = from(first) & ~from(limit);
  return lanewise([&](int i) { return (kept >> i & 1) != 0 ? x.lane[i] : fill; });
}

// Does nothing, because a GPU hides the wait for memory by running other threads.
template <typename Index>
OPSBUILD_MATH void prefetch(const void* /*array*/, LanesOf<Index> /*at*/) {}

}  // namespace opsbuild::gpu
