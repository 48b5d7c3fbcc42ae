// CUDA's bf16 conversions, done by torch's portable code.
#pragma once

#include <torch/headeronly/util/BFloat16.h>

using __nv_bfloat16 = c10::BFloat16;

inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) {
  return {bits, __nv_bfloat16::from_bits()};
}

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) {
  return value.x;
}

inline float __bfloat162float(__nv_bfloat16 value) {
  return value;
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  return value;
}
