// Adagrad's formula. Included once per backend.

#include "kernels/optimizer/step_kernel.hpp"

template <>
struct ElementwiseRule<AdagradOptions> : Update<1> {
  AdagradOptions options;
  float step_size;

  OPSBUILD_MATH ElementwiseRule(const AdagradOptions& given, float lr, const Parameter& parameter)
      : options(given), step_size(lr / (1 + (*parameter.step - 1) * given.lr_decay)) {}

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    // A decay of 0 is skipped, because 0 times an infinite parameter would put NaN into the state.
    const Vec decayed = options.weight_decay == 0 ? x.grad : x.grad + x.param * options.weight_decay;
    x.state[0] = x.state[0] + decayed * decayed;
    const Vec update = divide_roughly(options.decay_in_numerator ? decayed : x.grad, sqrt(x.state[0]) + options.eps);
    x.param = x.param - update * step_size;
  }
};
