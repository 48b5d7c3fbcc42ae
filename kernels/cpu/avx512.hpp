// The AVX-512 backend: the few operations that need AVX-512 intrinsics, followed by the code that all CPU backends
// share. each_isa.hpp includes this file inside the namespace `avx512`.

constexpr int kLanes = 16;
using Vec = float __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(32)));

OPSBUILD_MATH Vec sqrt(Vec x) {
  return _mm512_sqrt_ps(x);
}

// max() and min() return `b` in the lanes where either argument is NaN.
OPSBUILD_MATH Vec max(Vec a, Vec b) {
  return _mm512_max_ps(a, b);
}

OPSBUILD_MATH Vec min(Vec a, Vec b) {
  return _mm512_min_ps(a, b);
}

// Returns x - floor(x), or 0 for an infinity.
OPSBUILD_MATH Vec fraction(Vec x) {
  return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

// Returns value * 2^floor(x).
OPSBUILD_MATH Vec times_power_of_two(Vec value, Vec x) {
  return _mm512_scalef_ps(value, x);
}

// A bf16 is the high half of an fp32, so one permutation of 16-bit words converts in either direction. Doing it with
// shifts would take twice as long on the few execution ports that can run shifts and permutations.
OPSBUILD_MATH Vec from_bfloat16(Shorts x) {
  const Bits sources = Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
  return Vec(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, __m512i(sources), _mm512_castsi256_si512(__m256i(x))));
}

// Rounds to nearest, ties to even. NaN is handled separately, because the carry of the rounding could turn it into 0 or
// infinity.
OPSBUILD_MATH Shorts to_bfloat16(Vec x) {
  const auto bits = __m512i(x);
  const __mmask16 is_odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
  const __mmask16 is_nan = _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
  __m512i rounded = _mm512_mask_add_epi32(__m512i(Bits(x) + 0x7fff), is_odd, bits, _mm512_set1_epi32(0x8000));
  rounded = _mm512_mask_mov_epi32(rounded, is_nan, _mm512_set1_epi32(0x7fc00000));
  const Shorts high_halves{1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return Shorts(
      _mm512_castsi512_si256(_mm512_permutexvar_epi16(_mm512_castsi256_si512(__m256i(high_halves)), rounded)));
}

OPSBUILD_MATH Vec from_float16(Shorts x) {
  return _mm512_cvtph_ps(__m256i(x));
}

OPSBUILD_MATH Shorts to_float16(Vec x) {
  return Shorts(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

// read_part() and write_part() move only the first `bytes` bytes of a register, for the last vector of a row. `bytes`
// is less than the register's size, and so less than 64, which keeps the shift defined.
template <typename Register>
OPSBUILD_MATH Register read_part(const void* source, size_t bytes) {
  const __m512i all = _mm512_maskz_loadu_epi8((uint64_t{1} << bytes) - 1, source);
  Register raw;
  std::memcpy(&raw, &all, sizeof raw);
  return raw;
}

template <typename Register>
OPSBUILD_MATH void write_part(void* target, size_t bytes, Register raw) {
  __m512i all{};
  std::memcpy(&all, &raw, sizeof raw);
  _mm512_mask_storeu_epi8(target, (uint64_t{1} << bytes) - 1, all);
}

#include "kernels/cpu/team.hpp"
