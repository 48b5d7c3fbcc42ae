// Checks Lion's scalar arguments, for both of the ops that take them.
#pragma once

#include "kernels/optimizer/lion.hpp"
#include "ops/common/group.hpp"

namespace opsbuild {

inline LionOptions check_lion_options(double beta1, double beta2, double weight_decay, double sign_of_zero) {
  return {check_decay("beta1", beta1, false), check_decay("beta2", beta2, false),
          require_not_negative("weight_decay", weight_decay), require_finite("sign_of_zero", sign_of_zero)};
}

}  // namespace opsbuild
