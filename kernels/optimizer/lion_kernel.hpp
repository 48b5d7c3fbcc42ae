// Lion's formula. Included once per backend.

#include "kernels/optimizer/step_kernel.hpp"

template <>
struct ElementwiseRule<LionOptions> : Update<1> {
  LionOptions options;
  float lr;

  OPSBUILD_MATH ElementwiseRule(const LionOptions& given, float rate, const Parameter& /*parameter*/)
      : options(given), lr(rate) {}

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    const Vec direction = moving_average(x.state[0], x.grad, options.direction);
    const Vec zero_or_nan = direction + options.sign_of_zero;
    const Vec sign = where(direction > 0.0F, broadcast(1), where(direction < 0.0F, broadcast(-1), zero_or_nan));
    x.param = x.param * (1 - lr * options.decay) - sign * lr;
    x.state[0] = moving_average(x.state[0], x.grad, options.momentum);
  }
};
