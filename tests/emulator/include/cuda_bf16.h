// CUDA's bf16 conversions, done by torch's portable code.
#pragma once

#include <torch/headeronly/util/BFloat16.h>

struct __nv_bfloat16_raw {
  unsigned short x;
};

using __nv_bfloat16 = __nv_bfloat16_raw;

inline float __bfloat162float(__nv_bfloat16 value) {
  return c10::BFloat16(value.x, c10::BFloat16::from_bits());
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  return {c10::BFloat16(value).x};
}
