// Lion. A parameter's one state is the moving average of its gradient.
// Memory bound: 3 * sizeof(T) + 8 bytes an element with fp32 state, so 20 for fp32 and 14 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct LionOptions {
  Decay direction;  // mixes the state and the gradient into the value whose sign is the step
  Decay momentum;   // mixes them into the new state
  float decay;      // the parameter is multiplied by 1 - lr * decay
  float sign_of_zero;
};

using LionStep = ElementwiseStep<LionOptions>;

}  // namespace opsbuild
