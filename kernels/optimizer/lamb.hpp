// LAMB, with DeepSpeed's formula. A parameter's two states are Adam's. They are always fp32, because the last pass must
// see exactly the state that the first computed.
//
// The step needs the norm of the whole update before it can apply any of it. The update is computed twice instead of
// being stored, so the only temporary is two floats for each chunk of kChunk elements.
// Memory bound: 4 * sizeof(T) + 24 bytes an element, so 40 for fp32 and 32 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct LambOptions {
  Decay first;
  Decay second;
  float eps_inside;  // the denominator is sqrt(v + eps_inside) + eps_outside
  float eps_outside;
  float weight_decay;
  float max_coeff;
  float min_coeff;
};

// A parameter that is divided among processes needs the norms of all its shards. So a step can be made in two halves,
// between which the caller adds up the shards' sums of squares.
enum class LambPart : uint8_t { kWhole, kFirstHalf, kSecondHalf };

struct LambStep {
  Parameters parameters;
  LambOptions options;
  LambPart part;
  float* squares;  // [parameters.list.size(), 2]  the sums of squares of a parameter and of its update: written by a
                   //                              first half, read by a second half, and null for a whole step
  float* ratios;   // [parameters.list.size()]  written: each trust ratio, or 0 after an overflow; null for a first half
  float* scratch;  // [lamb_scratch_size(parameters)]  overwritten
};

// Each pass of lamb_kernel.hpp gives for_each_chunk() one of these items for each parameter.
struct LambPass : Parameter {
  static constexpr int kForms = 4;  // the last mix has 16-bit state
};

struct MomentsPass : LambPass {
  float* squares;  // [2, chunks]  written: each chunk's sum of squares of the parameter, then of the update
  int64_t chunks;
};

struct RatioPass {
  const float* squares;  // [2, chunks]
  int64_t chunks;
  float* totals;     // [2] or null  written: the sums over the chunks
  float* ratio;      // [1] or null  written
  int64_t size = 1;  // so that a single team handles the whole parameter
};

struct UpdatePass : LambPass {
  const float* ratio;
};

inline int64_t lamb_scratch_size(const Parameters& parameters) {
  int64_t chunks = 0;
  for (const Parameter& parameter : parameters.list) chunks += divide_up(parameter.size, kChunk);
  return 2 * chunks;
}

}  // namespace opsbuild
