// Adam and AdamW. A parameter's two states are the moving averages of its gradient and of the gradient's square. With
// a third state, the largest that the second has been, the formula is AMSGrad.
// Memory bound: 3 * sizeof(T) + 16 bytes an element with fp32 state, so 28 for fp32 and 22 for 16 bits; 2 more with a
// copy, and 8 more with a third state.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct AdamOptions {
  Decay first;
  Decay second;
  float eps;
  float l2;     // Adam's weight decay: l2 * param is added to the gradient
  float decay;  // AdamW's weight decay: the parameter is multiplied by 1 - lr * decay
};

using AdamStep = ElementwiseStep<AdamOptions>;

}  // namespace opsbuild
