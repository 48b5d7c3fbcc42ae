// The few vector operations that have to be spelled in AVX-512. Included by each_isa.hpp.

constexpr int kLanes = 16;
using Vec = float __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(32)));

OPSBUILD_MATH Vec sqrt(Vec x) {
  return _mm512_sqrt_ps(x);
}

OPSBUILD_MATH Bits widen(Shorts x) {
  return Bits(_mm512_cvtepu16_epi32(__m256i(x)));
}

OPSBUILD_MATH Shorts narrow(Bits x) {
  return Shorts(_mm512_cvtepi32_epi16(__m512i(x)));
}

OPSBUILD_MATH Vec from_float16(Shorts x) {
  return _mm512_cvtph_ps(__m256i(x));
}

OPSBUILD_MATH Shorts to_float16(Vec x) {
  return Shorts(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

// `bytes` is less than the register's size, and so than 64.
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
