// Adam and AdamW. A parameter's two states are the moving averages of its gradient and of the gradient's square.
// Memory bound: 3 * sizeof(T) + 16 bytes an element with fp32 state, so 28 for fp32 and 22 for 16 bits; 2 more with a
// copy.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct AdamOptions {
  float lr;
  Decay first;
  Decay second;
  float eps;
  float l2;      // Adam's weight decay: l2 * param is added to the gradient
  float shrink;  // AdamW's weight decay: the parameter is multiplied by this
};

using AdamStep = ElementwiseStep<AdamOptions>;

}  // namespace opsbuild
