// CUDA's fp16 conversions, done by torch's portable code.
#pragma once

#include <torch/headeronly/util/Half.h>

using __half = c10::Half;

struct __half2 {
  __half x, y;
};

inline __half __ushort_as_half(unsigned short bits) {
  return {bits, __half::from_bits()};
}

inline float __half2float(__half value) {
  return value;
}

inline __half2 __floats2half2_rn(float x, float y) {
  return {x, y};
}
