// The AVX-512 backend: the few operations that need AVX-512 intrinsics, followed by the code that all CPU backends
// share. each_isa.hpp includes this file inside the namespace `avx512`.

constexpr int kLanes = 16;
using Index = int64_t;
using Lanes = LanesOf<Index>;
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

// The remainder of a first guess is exact, and one correction by it gives the rounded quotient.
OPSBUILD_MATH Vec divide_exactly(Vec x, float divisor) {
  const Vec inverse = _mm512_set1_ps(1 / divisor);
  const Vec guess = x * inverse;
  return _mm512_fmadd_ps(_mm512_fnmadd_ps(guess, _mm512_set1_ps(divisor), x), inverse, guess);
}

// One Newton step doubles the 14 bits of the guess. Where it gives NaN, as for a `y` of 0 or infinity, the guess is
// right.
OPSBUILD_MATH Vec divide_roughly(Vec x, Vec y) {
  const Vec inverse = _mm512_rcp14_ps(y);
  const Vec guess = x * inverse;
  const Vec better = _mm512_fmadd_ps(guess, _mm512_fnmadd_ps(y, inverse, _mm512_set1_ps(1)), guess);
  return better == better ? better : guess;  // NOLINT(misc-redundant-expression)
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
  __mmask32 high_halves = 0xaaaaaaaa;
  asm("" : "+k"(high_halves));  // or GCC would load this constant anew for each vector
  return Vec(_mm512_maskz_permutexvar_epi16(high_halves, __m512i(sources), _mm512_castsi256_si512(__m256i(x))));
}

// Rounds to nearest, ties to even: half a unit is added, except to a tie that is already even. The carry could turn a
// NaN into 0 or infinity, so the last step puts each NaN back. The CPU's own conversion is no faster than this, once it
// is kept from flushing subnormals.
OPSBUILD_MATH Shorts to_bfloat16(Vec x) {
  constexpr int kOnlyNanFromSource = 0x22;
  const auto bits = __m512i(x);
  const __mmask16 is_no_even_tie = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x17fff));
  const __m512i raised = _mm512_mask_add_epi32(bits, is_no_even_tie, bits, _mm512_set1_epi32(0x8000));
  const auto rounded = __m512i(_mm512_fixupimm_ps(Vec(raised), x, _mm512_set1_epi32(kOnlyNanFromSource), 0));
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

// The codes of a quantized tensor; common/backend_contract.hpp gives the format.
template <int CodeBits>
OPSBUILD_MATH Vec load_codes(const uint8_t* bytes, Lanes at) {
  const uint8_t* const source = bytes + (at.index >> (CodeBits == 4 ? 1 : 0));
  const auto* const whole = reinterpret_cast<const __m128i*>(source);
  const __m128i packed = at.count != kLanes ? read_part<__m128i>(source, at.count * CodeBits / 8)
                         : CodeBits == 8    ? _mm_loadu_si128(whole)
                                            : _mm_loadl_epi64(whole);
  if constexpr (CodeBits == 8) return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(packed));
  // A permutation reads only the low 4 bits of each lane, so it is a table of the codes' values.
  const __m512i words = _mm512_permutexvar_epi32(__m512i(Bits{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1}),
                                                 _mm512_castsi128_si512(packed));
  const Bits codes = Bits(words) >> Bits{0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
  return _mm512_permutexvar_ps(__m512i(codes), Vec{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1});
}

// Rounds to nearest, ties to even. Every rounded lane must fit in a code.
template <int CodeBits>
OPSBUILD_MATH void store_codes(uint8_t* bytes, Lanes at, Vec x) {
  const __m512i codes = _mm512_cvtps_epi32(x);
  constexpr int kFirstChooses = 0xca;  // the truth table of a ? b : c
  const __m128i packed = CodeBits == 8
                             ? _mm512_cvtepi32_epi8(codes)
                             : _mm512_cvtepi64_epi8(_mm512_ternarylogic_epi64(
                                   _mm512_set1_epi64(0xf), codes, _mm512_srli_epi64(codes, 28), kFirstChooses));
  uint8_t* const target = bytes + (at.index >> (CodeBits == 4 ? 1 : 0));
  if (at.count != kLanes) return write_part(target, at.count * CodeBits / 8, packed);
  std::memcpy(target, &packed, kLanes * CodeBits / 8);
}

#include "kernels/cpu/team.hpp"
