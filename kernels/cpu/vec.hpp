// Loads, stores and maths on one SIMD register of fp32, built on an instruction set's primitives.
// cuda/vec.cuh offers the same names. Included once per instruction set.

OPSBUILD_MATH Vec broadcast(float value) {
  return value - Vec{};  // unlike a sum, this keeps the sign of -0
}

// `mask` is a comparison of a Vec.
template <typename Mask>
OPSBUILD_MATH Vec where(Mask mask, Vec yes, Vec no) {
  return mask ? yes : no;
}

// 0, 1, 2 and so on.
OPSBUILD_MATH Vec lane_numbers() {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Vec numbers;
  std::memcpy(&numbers, kNumbers, sizeof numbers);
  return numbers;
}

// `x` in the first `count` lanes and `fill` in the others. `count` is at least 0, and may exceed kLanes.
OPSBUILD_MATH Vec keep(Vec x, int64_t count, float fill) {
  if (count >= kLanes) return x;
  return lane_numbers() < static_cast<float>(count) ? x : broadcast(fill);
}

// Reads and writes touch `at.count` elements and no more, at any alignment. Lanes that are not read hold 0.
template <typename Register, typename T>
OPSBUILD_MATH Register read(const T* array, Lanes at) {
  if (at.count != kLanes) return read_part<Register>(array + at.index, sizeof(T) * at.count);
  Register raw;
  std::memcpy(&raw, array + at.index, sizeof raw);
  return raw;
}

template <typename Register, typename T>
OPSBUILD_MATH void write(T* array, Lanes at, Register raw) {
  if (at.count != kLanes) return write_part(array + at.index, sizeof(T) * at.count, raw);
  std::memcpy(array + at.index, &raw, sizeof raw);
}

OPSBUILD_MATH Vec load(const float* array, Lanes at) {
  return read<Vec>(array, at);
}

OPSBUILD_MATH Vec load(const Float16* array, Lanes at) {
  return from_float16(read<Shorts>(array, at));
}

OPSBUILD_MATH Vec load(const BFloat16* array, Lanes at) {
  return Vec(widen(read<Shorts>(array, at)) << 16);
}

OPSBUILD_MATH void store(float* array, Lanes at, Vec x) {
  write(array, at, x);
}

OPSBUILD_MATH void store(Float16* array, Lanes at, Vec x) {
  write(array, at, to_float16(x));
}

// Rounds to nearest, ties to even. A NaN is set apart because the carry could turn it into 0 or infinity.
OPSBUILD_MATH void store(BFloat16* array, Lanes at, Vec x) {
  const Bits rounded = (Bits(x) + 0x7fff + ((Bits(x) >> 16) & 1)) >> 16;
  write(array, at, narrow(x != x ? Bits{} + 0x7fc0 : rounded));  // NOLINT(misc-redundant-expression)
}

// Where either is NaN, gives `b`.
OPSBUILD_MATH Vec max(Vec a, Vec b) {
  return a > b ? a : b;
}

OPSBUILD_MATH Vec min(Vec a, Vec b) {
  return a < b ? a : b;
}

OPSBUILD_MATH Vec abs(Vec x) {
  return Vec(Bits(x) & 0x7fffffff);
}

// Adding this rounds a small number to an integer, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23F;

// Within 3 units in the last place. Overflows to infinity and keeps NaN. Results below 3e-38 become 0, because many
// CPUs are very slow to produce subnormals and a masked softmax would ask for them all the time.
OPSBUILD_MATH Vec exp(Vec x) {
  constexpr float kLowest = -86.5F;
  constexpr float kHighest = 89.0F;
  const Vec bounded = max(broadcast(kLowest), x > kHighest ? broadcast(kHighest) : x);

  // x = n * ln(2) + r. ln(2) comes in two parts, of which the first is short enough to multiply exactly.
  const Vec shifted = bounded * 1.44269504F + kRounder;
  const Vec n = shifted - kRounder;
  const Vec r = bounded - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;

  // The Taylor series of 2 * e^r, times 2^(n - 1): n can be 128, and 2^128 is no float.
  const Vec tail = (((r * (2.0F / 720) + 2.0F / 120) * r + 2.0F / 24) * r + 2.0F / 6) * r + 1.0F;
  const Vec series = (tail * r + 2.0F) * r + 2.0F;
  return x < kLowest ? Vec{} : series * Vec((Bits(shifted) + 126) << 23);
}
