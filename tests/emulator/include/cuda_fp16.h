// CUDA's fp16 conversions, done by torch's portable code.
#pragma once

#include <torch/headeronly/util/Half.h>

using __half = c10::Half;

inline __half __ushort_as_half(unsigned short bits) {
  return {bits, __half::from_bits()};
}

inline unsigned short __half_as_ushort(__half value) {
  return value.x;
}

inline float __half2float(__half value) {
  return value;
}

inline __half __float2half_rn(float value) {
  return value;
}
