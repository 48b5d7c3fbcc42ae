// Stable-ABI operators that only allocate their result, with the arguments of the two that calls.py times.
#include "ops/common/torch_api.hpp"

namespace opsbuild {
namespace {

using torch_api::Tensor;

Tensor empty_layer_norm(const Tensor& x, const Tensor& /*weight*/, const Tensor& /*bias*/, double /*eps*/) {
  return torch_api::new_empty(x, x.sizes());
}

Tensor empty_bias_add(const Tensor& x, const Tensor& /*bias*/) {
  return torch_api::new_empty(x, x.sizes());
}

}  // namespace

OPSBUILD_OPERATOR(empty_layer_norm, CompositeExplicitAutograd,
                  "(Tensor x, Tensor weight, Tensor bias, float eps) -> Tensor")
OPSBUILD_OPERATOR(empty_bias_add, CompositeExplicitAutograd, "(Tensor x, Tensor bias) -> Tensor")

}  // namespace opsbuild
