// The GPU's short loops, and its operations that move values between the lanes of a Vec. A lane here is one of a single
// thread's eight values, not a thread of a warp. common/backend_contract.hpp says which of these kernels may use.
#pragma once

#include "kernels/cuda/vec.cuh"

namespace opsbuild::gpu {

// Calls body(i) for each i below `Count`. The loop is unrolled, so arrays that are indexed with i stay in registers.
template <int Count, typename Body>
OPSBUILD_MATH void unrolled(Body body) {
  OPSBUILD_UNROLL
  for (int i = 0; i < Count; ++i) body(i);
}

// Calls body(i) for each i below both `MaxCount` and `count`. This loop is unrolled too.
template <int MaxCount, typename Body>
OPSBUILD_MATH void each_below(int count, Body body) {
  unrolled<MaxCount>([&](int i) {
    if (i < count) body(i);
  });
}

// Returns lane `lane % kLanes` of array[lane / kLanes]. `lane` must be a constant once loops are unrolled.
OPSBUILD_MATH float lane_of(const Vec* array, int lane) {
  return array[lane / kLanes].lane[lane % kLanes];
}

// Gives each lane the combination of all lanes that are a multiple of `Step` away from it, itself included.
template <int Step, typename Combine>
OPSBUILD_MATH Vec fold_every(Vec x, Combine combine) {
  OPSBUILD_UNROLL
  for (int distance = kLanes / 2; distance >= Step; distance /= 2) {
    x = combine(x, lanewise([&](int i) { return x.lane[i ^ distance]; }));
  }
  return x;
}

OPSBUILD_MATH float sum_of_lanes(Vec x) {
  float total = x.lane[0];
  OPSBUILD_UNROLL
  for (int i = 1; i < kLanes; ++i) total += x.lane[i];
  return total;
}

OPSBUILD_MATH float max_of_lanes(Vec x) {
  float highest = x.lane[0];
  OPSBUILD_UNROLL
  for (int i = 1; i < kLanes; ++i) highest = fmaxf(highest, x.lane[i]);
  return highest;
}

// Each pair (a, b) of neighbouring lanes becomes (-b, a).
OPSBUILD_MATH Vec rotate_pairs(Vec x) {
  return lanewise([&](int i) { return i % 2 == 0 ? -x.lane[i ^ 1] : x.lane[i ^ 1]; });
}

}  // namespace opsbuild::gpu
