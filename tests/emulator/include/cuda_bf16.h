// CUDA's bf16 conversions, done by torch's portable code.
#pragma once

#include <torch/headeronly/util/BFloat16.h>

struct __nv_bfloat162 {
  c10::BFloat16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {x, y};
}
