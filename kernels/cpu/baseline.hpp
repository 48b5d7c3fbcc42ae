// The backend that runs on any CPU. It uses the compiler's generic vectors, which become SSE2 on x86-64 and NEON on
// AArch64. each_isa.hpp includes this file inside the namespace `baseline`.

constexpr int kLanes = 4;
using Index = int64_t;
using Lanes = LanesOf<Index>;
using Vec = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(8)));
using Ints = int32_t __attribute__((vector_size(16)));  // SSE2 compares and converts signed lanes only

OPSBUILD_MATH Vec sqrt(Vec x) {
  return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
}

// max() and min() return `b` in the lanes where either argument is NaN.
OPSBUILD_MATH Vec max(Vec a, Vec b) {
  return a > b ? a : b;
}

OPSBUILD_MATH Vec min(Vec a, Vec b) {
  return a < b ? a : b;
}

OPSBUILD_MATH Vec divide_exactly(Vec x, float divisor) {
  return x / divisor;
}

OPSBUILD_MATH Bits widen(Shorts x) {
  return __builtin_convertvector(x, Bits);
}

// Every lane must be below 2^16.
OPSBUILD_MATH Shorts narrow(Bits x) {
  return __builtin_convertvector(x, Shorts);
}

// The exponent biases of fp32 and fp16, 127 and 15, differ by this much in an fp32's bits.
constexpr uint32_t kBiasGap = 112U << 23;

OPSBUILD_MATH Vec from_float16(Shorts x) {
  const Bits bits = widen(x);
  const Ints magnitude = Ints(bits & 0x7fff);
  const Bits normal = (Bits(magnitude) << 13) + kBiasGap;
  const Bits subnormal = Bits(__builtin_convertvector(magnitude, Vec) * 0x1p-24F);
  const Bits finite = magnitude < 0x400 ? subnormal : normal;
  return Vec((magnitude < 0x7c00 ? finite : normal + kBiasGap) | ((bits & 0x8000) << 16));
}

// Rounds to nearest, ties to even.
OPSBUILD_MATH Shorts to_float16(Vec x) {
  const Bits magnitude = Bits(x) & 0x7fffffff;
  const Bits normal = (magnitude - kBiasGap + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // Floats next to 0.5 are 2^-24 apart, as fp16's subnormals are, so this addition does the rounding.
  const Bits subnormal = Bits(Vec(magnitude) + 0.5F) & 0x7ff;
  const Bits finite = Vec(magnitude) < 0x1p-14F ? subnormal : normal;
  const Bits infinite_or_nan = Ints(magnitude) > 0x7f800000 ? Bits{} + 0x7e00 : Bits{} + 0x7c00;
  return narrow((Vec(magnitude) < 0x1p16F ? finite : infinite_or_nan) | ((Bits(x) >> 16) & 0x8000));
}

#include "kernels/cpu/portable.hpp"
#include "kernels/cpu/team.hpp"
// This needs the names of team.hpp.
#include "kernels/cpu/codes.hpp"
