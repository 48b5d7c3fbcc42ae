// The CPU's short loops, and its operations that move values between the lanes of a vector. common/backend_contract.hpp
// says which of them kernels may use. Included once for each instruction set.

using Longs = uint64_t __attribute__((vector_size(sizeof(Vec))));
constexpr std::make_integer_sequence<int, kLanes> kEachLane;

// Calls body(i) for each i below `Count`. The loop is unrolled, so arrays that are indexed with i stay in registers.
template <int Count, typename Body>
OPSBUILD_MATH void unrolled(Body body) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) body(i);
}

// Calls body(i) for each i below both `MaxCount` and `count`. Only a GPU needs this loop unrolled.
template <int MaxCount, typename Body>
OPSBUILD_MATH void each_below(int count, Body body) {
  const int limit = count < MaxCount ? count : MaxCount;
#pragma GCC unroll 1
  for (int i = 0; i < limit; ++i) body(i);
}

// Lane i of the result is lane Pick::of(i) of `a` and `b` laid end to end.
template <typename Pick, typename Register, int... Lane>
OPSBUILD_MATH Register shuffle(Register a, Register b, std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::of(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::of(Lane)...});
#endif
}

// A pattern for shuffle(), in which lane i takes lane i ^ Distance. It takes it from the second register if i has one
// of the bits of `Second` set, and otherwise from the first.
template <int Distance, int Second = 0>
struct Partner {
  static constexpr int of(int lane) { return (lane ^ Distance) + ((lane & Second) != 0 ? kLanes : 0); }
};

// Combines each lane with those whose numbers differ from its own only in the bits from `Nearest` to `Distance`.
template <int Distance, int Nearest = 1, typename Register, typename Combine>
OPSBUILD_MATH Register fold_groups(Register x, Combine combine) {
  if constexpr (Distance < Nearest) {
    return x;
  } else {
    return fold_groups<Distance / 2, Nearest>(combine(x, shuffle<Partner<Distance>>(x, x, kEachLane)), combine);
  }
}

// Gives each lane the combination of all lanes that are a multiple of `Step` away from it, itself included.
template <int Step, typename Combine>
OPSBUILD_MATH Vec fold_every(Vec x, Combine combine) {
  return fold_groups<kLanes / 2, Step>(x, combine);
}

// Returns lane `lane % kLanes` of array[lane / kLanes].
OPSBUILD_MATH float lane_of(const Vec* array, int lane) {
  float value = 0;
  std::memcpy(&value, reinterpret_cast<const char*>(array) + lane * sizeof value, sizeof value);
  return value;
}

template <typename Function>
OPSBUILD_MATH Vec lanewise(Function value_of) {
  Vec result{};
  unrolled<kLanes>([&](int lane) { result[lane] = value_of(lane); });
  return result;
}

OPSBUILD_MATH float sum_of_lanes(Vec x) {
  return fold_groups<kLanes / 2>(x, [&](Vec a, Vec b) { return a + b; })[0];
}

// No lane may be NaN.
OPSBUILD_MATH float max_of_lanes(Vec x) {
  return fold_groups<kLanes / 2>(x, [&](Vec a, Vec b) { return max(a, b); })[0];
}

// Lane i of the result is the sum of the lanes of all[i], for kLanes vectors. This takes only kLanes - 1 vector
// additions, because each addition halves two vectors at once and packs both halves into one. The call for a given
// `Step` covers all[0], all[Step], all[2 * Step] and so on, and leaves `Step` neighbouring lanes of partial sums for
// each.
template <int Step = 1>
OPSBUILD_MATH Vec sums_of_lanes(const Vec* all) {
  if constexpr (Step == kLanes) {
    return *all;
  } else {
    const Vec a = sums_of_lanes<2 * Step>(all);
    const Vec b = sums_of_lanes<2 * Step>(all + Step);
    return shuffle<Partner<0, Step>>(a, b, kEachLane) + shuffle<Partner<Step, Step>>(a, b, kEachLane);
  }
}

// Each pair (a, b) of neighbouring lanes becomes (-b, a).
OPSBUILD_MATH Vec rotate_pairs(Vec x) {
  return shuffle<Partner<1, 1>>(-x, x, kEachLane);
}
