// Checks Adam's scalar arguments, for both of the ops that take them.
#pragma once

#include "kernels/optimizer/adam.hpp"
#include "ops/common/group.hpp"

namespace opsbuild {

inline AdamOptions check_adam_options(double beta1, double beta2, double eps, double weight_decay, bool adamw_mode,
                                      bool bias_correction) {
  AdamOptions options{};
  options.first = check_decay("beta1", beta1, bias_correction);
  options.second = check_decay("beta2", beta2, bias_correction);
  options.eps = require_not_negative("eps", eps);
  const float decay = require_not_negative("weight_decay", weight_decay);
  options.l2 = adamw_mode ? 0 : decay;
  options.decay = adamw_mode ? decay : 0;
  return options;
}

}  // namespace opsbuild
