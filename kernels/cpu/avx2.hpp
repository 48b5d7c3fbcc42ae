// The AVX2 backend: the few operations that need AVX2 or F16C intrinsics, followed by the code that all CPU backends
// share. each_isa.hpp includes this file inside the namespace `avx2`.

constexpr int kLanes = 8;
using Index = int64_t;
using Lanes = LanesOf<Index>;
using Vec = float __attribute__((vector_size(32)));
using Bits = uint32_t __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(16)));

OPSBUILD_MATH Vec sqrt(Vec x) {
  return _mm256_sqrt_ps(x);
}

// max() and min() return `b` in the lanes where either argument is NaN.
OPSBUILD_MATH Vec max(Vec a, Vec b) {
  return _mm256_max_ps(a, b);
}

OPSBUILD_MATH Vec min(Vec a, Vec b) {
  return _mm256_min_ps(a, b);
}

// The remainder of a first guess is exact, and one correction by it gives the rounded quotient.
OPSBUILD_MATH Vec divide_exactly(Vec x, float divisor) {
  const Vec inverse = _mm256_set1_ps(1 / divisor);
  const Vec guess = x * inverse;
  return _mm256_fmadd_ps(_mm256_fnmadd_ps(guess, _mm256_set1_ps(divisor), x), inverse, guess);
}

OPSBUILD_MATH Bits widen(Shorts x) {
  return Bits(_mm256_cvtepu16_epi32(__m128i(x)));
}

OPSBUILD_MATH Shorts narrow(Bits x) {
  return Shorts(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1)));
}

OPSBUILD_MATH Vec from_float16(Shorts x) {
  return _mm256_cvtph_ps(__m128i(x));
}

OPSBUILD_MATH Shorts to_float16(Vec x) {
  return Shorts(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#include "kernels/cpu/portable.hpp"
#include "kernels/cpu/team.hpp"
// This needs the names of team.hpp.
#include "kernels/cpu/codes.hpp"
