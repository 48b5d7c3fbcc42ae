// What moves values between the lanes of one thread. cpu/lanes.hpp offers the same names.
#pragma once

#include "kernels/cuda/vec.cuh"

namespace opsbuild::gpu {

// `lane` must be a constant once loops are unrolled.
OPSBUILD_MATH float lane_of(Vec x, int lane) {
  return x.lane[lane];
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
OPSBUILD_MATH Vec turn_pairs(Vec x) {
  return lanewise([&](int i) { return i % 2 == 0 ? -x.lane[i ^ 1] : x.lane[i ^ 1]; });
}

}  // namespace opsbuild::gpu
