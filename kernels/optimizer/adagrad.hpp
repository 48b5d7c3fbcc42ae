// Adagrad. A parameter's one state is the sum of its gradient's squares.
// Memory bound: 3 * sizeof(T) + 8 bytes an element with fp32 state, so 20 for fp32 and 14 for 16 bits.
#pragma once

#include "kernels/optimizer/step.hpp"

namespace opsbuild {

struct AdagradOptions {
  float lr;
  float lr_decay;
  float eps;
  float weight_decay;       // this much of the parameter joins the gradient that is squared
  bool decay_in_numerator;  // and the one that is stepped along, as in torch but not in DeepSpeed
};

using AdagradStep = ElementwiseStep<AdagradOptions>;

}  // namespace opsbuild
