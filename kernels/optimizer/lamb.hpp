// LAMB, with DeepSpeed's formula. A parameter's two states are Adam's.
//
// The step needs the norm of the whole update before it can apply any of it. The update is computed twice instead of
// being stored, so the only temporary is two floats a chunk.
// Memory bound: 4 * sizeof(T) + 24 bytes an element, so 40 for fp32 and 32 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct LambOptions {
  float lr;
  Decay first;
  Decay second;
  float eps;
  float weight_decay;
  float max_coeff;
  float min_coeff;
};

struct LambStep {
  std::vector<Parameter> parameters;
  LambOptions options;
  float* ratios;   // [parameters.size()]             written: each parameter's trust ratio
  float* scratch;  // [lamb_scratch_size(parameters)]  overwritten
};

inline int64_t lamb_scratch_size(const std::vector<Parameter>& parameters) {
  int64_t chunks = 0;
  for (const Parameter& parameter : parameters) chunks += divide_up(parameter.size, kChunk);
  return 2 * chunks;
}

}  // namespace opsbuild
