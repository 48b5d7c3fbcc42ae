// The kernels have no backward pass, so a call that needs a gradient must not reach one: autograd would go on without
// that part of the gradient. In Python, opsbuild/tracing.py sends such calls to a formula. Elsewhere they are refused.
#pragma once

#include "ops/common/binding.hpp"

// Registers `function` as an operator that returns new tensors. The refusal is its kernel for the alias key Autograd,
// which gives way to the kernels that opsbuild/tracing.py registers for the keys of single devices.
#define OPSBUILD_FORWARD_OPERATOR(function, signature)              \
  OPSBUILD_OPERATOR(function, CompositeExplicitAutograd, signature) \
  OPSBUILD_KERNEL(#function, Autograd, WithoutGradient<(function)>::call)

namespace opsbuild {

// An argument that is no tensor has no gradient.
template <typename Argument>
bool needs_gradient(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Tensor>) {
    const torch_api::Gradients wanted = torch_api::gradients_of(argument);
    return wanted.backward || wanted.forward;
  } else if constexpr (std::is_same_v<Argument, MaybeTensor>) {
    return argument && needs_gradient(*argument);
  } else if constexpr (std::is_same_v<Argument, Tensors>) {
    for (const Tensor& tensor : argument) {
      if (needs_gradient(tensor)) return true;
    }
  }
  return false;
}

template <auto Function>
struct WithoutGradient;

template <typename Result, typename... Arguments, Result (*Function)(Arguments...)>
struct WithoutGradient<Function> {
  static Result call(Arguments... arguments) {
    if ((needs_gradient(arguments) || ...)) {
      fail(
          "an argument needs a gradient, which this operator computes only after Python's opsbuild.load(); "
          "call it under InferenceMode or no_grad, or detach the argument");
    }
    return Function(arguments...);
  }
};

}  // namespace opsbuild
