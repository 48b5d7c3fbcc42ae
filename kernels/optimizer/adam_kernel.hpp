// Adam's formula. Included once per backend.

#include "kernels/optimizer/step_kernel.hpp"

template <>
struct ElementwiseRule<AdamOptions> : Update<3> {
  AdamOptions options;
  float shrink;
  float step_size;
  float root_correction;
  bool amsgrad;

  OPSBUILD_MATH ElementwiseRule(const AdamOptions& given, float lr, const Parameter& parameter)
      : options(given),
        shrink(1 - lr * given.decay),
        step_size(lr / bias_correction(given.first, *parameter.step)),
        root_correction(1 / sqrtf(bias_correction(given.second, *parameter.step))),
        amsgrad(parameter.state[2] != nullptr) {}

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    // A decay of 0 is skipped, because 0 times an infinite parameter would put NaN into the state.
    const Vec grad = options.l2 == 0 ? x.grad : x.grad + x.param * options.l2;
    x.state[0] = moving_average(x.state[0], grad, options.first);
    x.state[1] = moving_average(x.state[1], grad * grad, options.second);
    // Unlike max(), this passes a new NaN on.
    x.state[2] = amsgrad ? where(x.state[1] - x.state[2] < 0.0F, x.state[2], x.state[1]) : x.state[1];
    x.param =
        x.param * shrink - divide_roughly(x.state[0], sqrt(x.state[2]) * root_correction + options.eps) * step_size;
  }
};
