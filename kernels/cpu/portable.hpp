// Generic versions of the operations for which AVX-512 has special instructions. The baseline and AVX2 backends each
// include this file once.

// read_part() and write_part() move only the first `bytes` bytes of a register. They are not inlined, because only the
// last vector of a row needs them.
template <typename Register>
__attribute__((noinline)) Register read_part(const void* source, size_t bytes) {
  Register raw{};
  std::memcpy(&raw, source, bytes);
  return raw;
}

template <typename Register>
__attribute__((noinline)) void write_part(void* target, size_t bytes, Register raw) {
  std::memcpy(target, &raw, bytes);
}

OPSBUILD_MATH Vec divide_roughly(Vec x, Vec y) {
  return x / y;
}

OPSBUILD_MATH Vec from_bfloat16(Shorts x) {
  return Vec(widen(x) << 16);
}

// Rounds to nearest, ties to even. NaN is handled separately, because the carry of the rounding could turn it into 0 or
// infinity.
OPSBUILD_MATH Shorts to_bfloat16(Vec x) {
  const Bits rounded = (Bits(x) + 0x7fff + ((Bits(x) >> 16) & 1)) >> 16;
  return narrow(x != x ? Bits{} + 0x7fc0 : rounded);  // NOLINT(misc-redundant-expression)
}

OPSBUILD_MATH Vec within_exponent_range(Vec x) {
  return max(Vec{} - 126.0F, min(Vec{} + 128.0F, x));
}

// exp2() splits x into an integer n and a fraction in [0, 1]. This returns the fraction, x - n. NaN stays NaN, and an
// infinity is treated as an integer.
OPSBUILD_MATH Vec fraction(Vec x) {
  const Vec bounded = within_exponent_range(x);
  return bounded - (bounded - 0.5F + kRounder - kRounder);
}

// Returns value * 2^n, for the n that fraction(x) subtracted. The result is right only if n is at least -126.
OPSBUILD_MATH Vec times_power_of_two(Vec value, Vec x) {
  return value * Vec((Bits(within_exponent_range(x) - 0.5F + kRounder) + 127) << 23);
}
