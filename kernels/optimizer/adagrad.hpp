// Adagrad. A parameter's one state is the sum of its gradient's squares.
// Memory bound: 3 * sizeof(T) + 8 bytes an element with fp32 state, so 20 for fp32 and 14 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct AdagradOptions {
  float lr_decay;
  float eps;
  float weight_decay;       // weight_decay * param is added to the gradient before that is squared
  bool decay_in_numerator;  // if true it is also added in the update's numerator, as in torch but not DeepSpeed
};

using AdagradStep = ElementwiseStep<AdagradOptions>;

}  // namespace opsbuild
