// The operators that a layer applies to its hidden states: norms, biases, activations and residuals.
#include <tuple>

#include "ops/transformer_inference/row_operands.hpp"

namespace opsbuild {
namespace {

const void* column_values(const Tensor& tensor, const char* name, const Operand& input) {
  const Operand operand = describe_beside(tensor, name, input);
  if (operand.axes != 1 || operand.size != width_of(input))
    fail_on_shape(operand, "be a vector as long as a row of", input);
  return operand.data;
}

const void* column_values(const MaybeTensor& tensor, const char* name, const Operand& input) {
  return tensor ? column_values(*tensor, name, input) : nullptr;
}

const void* element_values(const Tensor& tensor, const char* name, const Operand& input) {
  const Operand operand = describe_beside(tensor, name, input);
  require_same_shape(operand, input);
  return operand.data;
}

LayerNorm layer_norm_of(const Operand& input, const Tensor& weight, const Tensor& bias, double eps) {
  return {{},
          {},
          column_values(weight, "weight", input),
          column_values(bias, "bias", input),
          require_not_negative("eps", eps)};
}

RmsNorm rms_norm_of(const Operand& input, const Tensor& weight, double eps) {
  return {{}, {}, column_values(weight, "weight", input), require_not_negative("eps", eps)};
}

template <typename Norm>
Norm after_adding(Norm norm, const Operand& input, const Tensor& residual, const MaybeTensor& x_bias) {
  norm.addends = {element_values(residual, "residual", input), column_values(x_bias, "x_bias", input), nullptr};
  return norm;
}

template <typename Norm>
std::tuple<Tensor, Tensor> norm_and_sum(const Tensor& x, const Operand& input, Norm norm) {
  Tensor sum = torch_api::new_empty(x, x.sizes());
  norm.addends.sum = writable(sum);
  return {map_rows(x, input, norm), std::move(sum)};
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, layer_norm_of(input, weight, bias, eps));
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, rms_norm_of(input, weight, eps));
}

Tensor residual_layer_norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
                           double eps, const MaybeTensor& x_bias) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, after_adding(layer_norm_of(input, weight, bias, eps), input, residual, x_bias));
}

std::tuple<Tensor, Tensor> pre_layer_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                                          const Tensor& bias, double eps, const MaybeTensor& x_bias) {
  const Operand input = describe_rows(x, "x");
  return norm_and_sum(x, input, after_adding(layer_norm_of(input, weight, bias, eps), input, residual, x_bias));
}

std::tuple<Tensor, Tensor> pre_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& weight, double eps,
                                        const MaybeTensor& x_bias) {
  const Operand input = describe_rows(x, "x");
  return norm_and_sum(x, input, after_adding(rms_norm_of(input, weight, eps), input, residual, x_bias));
}

template <Activation Kind>
Tensor biased(const Tensor& x, const Tensor& bias) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, Biased<Kind>{{}, column_values(bias, "bias", input)});
}

Tensor bias_add(const Tensor& x, const Tensor& bias) {
  return biased<Activation::kNone>(x, bias);
}

Tensor bias_relu(const Tensor& x, const Tensor& bias) {
  return biased<Activation::kRelu>(x, bias);
}

Tensor bias_gelu(const Tensor& x, const Tensor& bias) {
  return biased<Activation::kTanhGelu>(x, bias);
}

template <Activation Kind>
Tensor gated(const Tensor& x, const MaybeTensor& bias) {
  const Operand input = describe_rows(x, "x");
  require_even_width(input);
  const Gated<Kind> work{{}, column_values(bias, "bias", input)};
  const int64_t width = width_of(input) / 2;
  Tensor output = torch_api::new_empty(x, with_width(input, width));
  run_rows(work, input, output, input.size / 2, width, require_floating(input));
  return output;
}

Tensor gated_silu(const Tensor& x, const MaybeTensor& bias) {
  return gated<Activation::kSilu>(x, bias);
}

Tensor gated_gelu(const Tensor& x, const MaybeTensor& bias) {
  return gated<Activation::kErfGelu>(x, bias);
}

Tensor residual_add(const Tensor& x, const Tensor& residual, const MaybeTensor& bias, const MaybeTensor& branch,
                    double scale) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input,
                  ResidualAdd{{},
                              element_values(residual, "residual", input),
                              branch ? element_values(*branch, "branch", input) : nullptr,
                              column_values(bias, "bias", input),
                              require_finite("scale", scale)});
}

}  // namespace

OPSBUILD_FORWARD_OPERATOR(layer_norm, "(Tensor x, Tensor weight, Tensor bias, float eps) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(rms_norm, "(Tensor x, Tensor weight, float eps) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(
    residual_layer_norm,
    "(Tensor x, Tensor residual, Tensor weight, Tensor bias, float eps, Tensor? x_bias=None) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(pre_layer_norm,
                          "(Tensor x, Tensor residual, Tensor weight, Tensor bias, float eps, Tensor? x_bias=None) "
                          "-> (Tensor, Tensor)")
OPSBUILD_FORWARD_OPERATOR(
    pre_rms_norm, "(Tensor x, Tensor residual, Tensor weight, float eps, Tensor? x_bias=None) -> (Tensor, Tensor)")
OPSBUILD_FORWARD_OPERATOR(bias_add, "(Tensor x, Tensor bias) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(bias_relu, "(Tensor x, Tensor bias) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(bias_gelu, "(Tensor x, Tensor bias) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(gated_silu, "(Tensor x, Tensor? bias=None) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(gated_gelu, "(Tensor x, Tensor? bias=None) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(
    residual_add, "(Tensor x, Tensor residual, Tensor? bias=None, Tensor? branch=None, float scale=1.0) -> Tensor")

}  // namespace opsbuild
