// The CPU's loads, stores and maths on a Vec, which is one SIMD register of fp32 values. They are built on the
// primitives of baseline.hpp, avx2.hpp or avx512.hpp. Included once for each instruction set.

OPSBUILD_MATH Vec broadcast(float value) {
  return value - Vec{};  // unlike a sum, this keeps the sign of -0
}

// `mask` is the result of comparing a Vec, such as x < 0.0F.
template <typename Mask>
OPSBUILD_MATH Vec where(Mask mask, Vec yes, Vec no) {
  return mask ? yes : no;
}

// Returns 0, 1, 2 and so on.
OPSBUILD_MATH Vec lane_numbers() {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Vec numbers;
  std::memcpy(&numbers, kNumbers, sizeof numbers);
  return numbers;
}

// Returns `x` in the lanes [first, limit) and `fill` in the others.
OPSBUILD_MATH Vec keep(Vec x, Index first, Index limit, float fill) {
  if (__builtin_expect(first > 0, 0)) x = lane_numbers() < static_cast<float>(first) ? broadcast(fill) : x;
  if (__builtin_expect(limit < kLanes, 0)) x = lane_numbers() < static_cast<float>(limit) ? x : broadcast(fill);
  return x;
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
  return from_bfloat16(read<Shorts>(array, at));
}

template <typename T>
OPSBUILD_MATH Vec load_cached(const T* array, Lanes at) {
  return load(array, at);
}

template <typename T>
OPSBUILD_MATH Vec plus(Vec x, const T* addend, Lanes at) {
  return addend == nullptr ? x : x + load(addend, at);
}

OPSBUILD_MATH void store(float* array, Lanes at, Vec x) {
  write(array, at, x);
}

OPSBUILD_MATH void store(Float16* array, Lanes at, Vec x) {
  write(array, at, to_float16(x));
}

OPSBUILD_MATH void store(BFloat16* array, Lanes at, Vec x) {
  write(array, at, to_bfloat16(x));
}

OPSBUILD_MATH Vec abs(Vec x) {
  return Vec(Bits(x) & 0x7fffffff);
}

OPSBUILD_MATH float reciprocal(float x) {
  return 1 / x;
}

OPSBUILD_MATH float reciprocal_root(float x) {
  return 1 / __builtin_sqrtf(x);
}

OPSBUILD_MATH Vec round_stochastically(Vec x, uint32_t counter) {
  Bits noise = Bits(__builtin_convertvector(lane_numbers(), Ints)) + counter;
  OPSBUILD_SCRAMBLE(noise);
  return abs(x) < HUGE_VALF ? Vec((Bits(x) + (noise >> 16)) & 0xffff0000U) : x;
}

// Returns 2^x to within 2 units in the last place. It overflows to infinity and keeps NaN. Results below 3e-38 become
// 0, because many CPUs are very slow to produce subnormals, and a masked softmax would produce them all the time.
OPSBUILD_MATH Vec exp2(Vec x) {
  // A minimax fit of 2^f on [0, 1], with a relative error of 8.3e-8, and none at 0.
  const Vec f = fraction(x);
  const Vec high = (f * 0.00186714665F + 0.00901699517F) * f + 0.0557999383F;
  const Vec power = ((high * f + 0.240164443F) * f + 0.693151312F) * f + 1.0F;
  return x < -125.0F ? Vec{} : times_power_of_two(power, x);
}

// Starts to bring array[at.index] into the cache. A prefetch never faults, so the address may lie outside the array.
template <typename T>
OPSBUILD_MATH void prefetch(const T* array, Lanes at) {
  __builtin_prefetch(array + at.index);
}
