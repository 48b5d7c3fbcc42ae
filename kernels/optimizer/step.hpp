// The arrays that an optimizer step works on, whatever its formula.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

constexpr int kMaxStates = 2;

// One parameter. The arithmetic is fp32 whatever its dtype. `size` may be 0 or above 2^31, and an array that is
// written overlaps no other.
struct Parameter {
  void* value;              // [size] dtype        read and written
  const void* grad;         // [size] dtype        read
  void* state[kMaxStates];  // [size] state_dtype  read and written; as many as the formula has
  const float* step;        // [1]    fp32         read; this step's number, from 1; null if the formula needs none
  void* copy;               // [size] copy_dtype   written with the new value; null, or 16-bit for an fp32 value
  int64_t size;
  DType dtype;
  DType state_dtype;  // fp32, or `dtype`
  DType copy_dtype;
};

// Loss scaling, as torch.amp.GradScaler does it. Kernels read both numbers themselves, so the host never waits for
// them.
struct Scaling {
  const float* grad_scale;  // [1] or null  gradients are divided by this as they are read
  const float* found_inf;   // [1] or null  unless this is 0, the step writes nothing
};

// The parameters that one call updates, which are all on one device.
struct Parameters {
  std::vector<Parameter> list;
  Scaling scaling;
};

// One step, in place, of a formula that treats each element alone. `Options` selects the formula.
template <typename Options>
struct ElementwiseStep {
  Parameters parameters;
  Options options;
};

// The rate of a moving average. Each field is computed in double precision and then rounded to fp32, because computing
// 1 - 0.999f in fp32 is already wrong in the fifth digit.
struct Decay {
  float beta;
  float one_minus_beta;
  float log_beta;  // -infinity turns bias correction off, since 1 - beta^step is then 1
};

enum class BiasCorrection : uint8_t { kOff, kOn };

inline Decay decay_of(double beta, BiasCorrection correction) {
  return {static_cast<float>(beta), static_cast<float>(1 - beta),
          correction == BiasCorrection::kOn ? static_cast<float>(std::log(beta)) : -HUGE_VALF};
}

}  // namespace opsbuild
