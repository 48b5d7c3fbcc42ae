// LAMB, with DeepSpeed's formula. A parameter's two states are Adam's, in fp32.
//
// The step needs the norm of the whole update before it can apply any of it. The update is computed twice instead of
// being stored, so the only temporary is two floats for each chunk of kChunk elements.
// Memory bound: 4 * sizeof(T) + 24 bytes an element, so 40 for fp32 and 32 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct LambOptions {
  float lr;
  Decay first;
  Decay second;
  float eps_inside;  // the denominator is sqrt(v + eps_inside) + eps_outside
  float eps_outside;
  float weight_decay;
  float max_coeff;
  float min_coeff;
};

struct LambStep {
  Parameters parameters;
  LambOptions options;
  float* ratios;   // [parameters.list.size()]         written: each parameter's trust ratio, or 0 after an overflow
  float* scratch;  // [lamb_scratch_size(parameters)]  overwritten
};

inline int64_t lamb_scratch_size(const Parameters& parameters) {
  int64_t chunks = 0;
  for (const Parameter& parameter : parameters.list) chunks += divide_up(parameter.size, kChunk);
  return 2 * chunks;
}

}  // namespace opsbuild
