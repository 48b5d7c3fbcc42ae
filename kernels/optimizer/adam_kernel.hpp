// Adam's formula. Included once per backend.

#include "kernels/optimizer/step_kernel.hpp"

template <>
struct ElementwiseRule<AdamOptions> : Update<2> {
  AdamOptions options;
  float step_size;
  float root_correction;

  OPSBUILD_MATH ElementwiseRule(const AdamOptions& given, float step)
      : options(given),
        step_size(given.lr / bias_correction(given.first, step)),
        root_correction(1 / sqrtf(bias_correction(given.second, step))) {}

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    // A decay of 0 is skipped, because 0 times an infinite parameter would put NaN into the state.
    const Vec grad = options.l2 == 0 ? x.grad : x.grad + x.param * options.l2;
    x.state[0] = moving_average(x.state[0], grad, options.first);
    x.state[1] = moving_average(x.state[1], grad * grad, options.second);
    x.param = x.param * options.shrink - x.state[0] / (sqrt(x.state[1]) * root_correction + options.eps) * step_size;
  }
};
