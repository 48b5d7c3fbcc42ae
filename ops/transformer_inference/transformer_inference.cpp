// The transformer operators. Each works along the last axis of a contiguous tensor, and returns a new tensor.
#include "kernels/rows/rows.hpp"
#include "ops/common/binding.hpp"

namespace opsbuild {
namespace {

Operand describe_rows(const Tensor& tensor, const char* name) {
  const Operand input = describe(tensor, name);
  require_floating(input);
  if (input.axes == 0) fail("%s has no axis; it must have at least one", name);
  require_contiguous(input);
  return input;
}

int64_t width_of(const Operand& input) {
  return input.shape[input.axes - 1];
}

// A further tensor that the kernel reads along with the rows of `input`.
Operand describe_beside(const Tensor& tensor, const char* name, const Operand& input) {
  const Operand operand = describe_rows(tensor, name);
  require_same_device(operand, input);
  require_same_dtype(operand, input);
  return operand;
}

[[noreturn]] void fail_on_shape(const Operand& operand, const char* need, const Operand& input) {
  fail("%s has shape %s; it must %s %s, whose shape is %s", operand.name, operand.shape_text().c_str(), need,
       input.name, input.shape_text().c_str());
}

const void* column_values(const Tensor& tensor, const char* name, const Operand& input) {
  const Operand operand = describe_beside(tensor, name, input);
  if (operand.axes != 1 || operand.size != width_of(input))
    fail_on_shape(operand, "be a vector as long as a row of", input);
  return operand.data;
}

Broadcast broadcast_of(const Operand& table, const Operand& input) {
  if (table.axes > input.axes || width_of(table) != width_of(input)) {
    fail_on_shape(table, "have the last axis of, and no more axes than,", input);
  }
  Broadcast broadcast{};
  int64_t period = 1;
  int64_t stride = 1;
  for (int64_t from_end = 2; from_end <= table.axes; ++from_end) {
    const int64_t size = table.shape[table.axes - from_end];
    const int64_t input_size = input.shape[input.axes - from_end];
    if (size != 1 && size != input_size) fail_on_shape(table, "broadcast to", input);
    if (size > 1) {
      Broadcast::Run* const last = broadcast.count == 0 ? nullptr : &broadcast.runs[broadcast.count - 1];
      if (last != nullptr && last->period * last->size == period) {
        last->size *= size;
      } else {
        if (broadcast.count == Broadcast::kMostRuns) fail_on_shape(table, "skip fewer separate axes of", input);
        broadcast.runs[broadcast.count++] = {period, size, stride};
      }
    }
    period *= input_size;
    stride *= size;
  }
  return broadcast;
}

// Allocates the output, fills in `work.rows` and runs it.
template <typename Work>
Tensor map_rows(const Tensor& tensor, const Operand& input, Work work) {
  Tensor output = torch_api::new_empty(tensor, tensor.sizes());
  const int64_t width = width_of(input);
  work.rows = {input.data, torch_api::data_of(output, Access::kWrite), width == 0 ? 0 : input.size / width, width,
               require_floating(input)};
  run_on(input.device, work);
  return output;
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input,
                  LayerNorm{{},
                            column_values(weight, "weight", input),
                            column_values(bias, "bias", input),
                            require_not_negative("eps", eps)});
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, RmsNorm{{}, column_values(weight, "weight", input), require_not_negative("eps", eps)});
}

Tensor bias_gelu(const Tensor& x, const Tensor& bias) {
  const Operand input = describe_rows(x, "x");
  return map_rows(x, input, BiasGelu{{}, column_values(bias, "bias", input)});
}

Tensor softmax(const Tensor& scores, double scale, bool causal) {
  const Operand input = describe_rows(scores, "scores");
  if (causal && (input.axes < 2 || (input.size > 0 && input.shape[input.axes - 2] > width_of(input)))) {
    fail("scores has shape %s; a causal softmax needs [..., queries, keys], with no more queries than keys",
         input.shape_text().c_str());
  }
  return map_rows(scores, input, Softmax{{}, require_finite("scale", scale), causal ? input.shape[input.axes - 2] : 1});
}

Tensor rotary(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  const Operand input = describe_rows(x, "x");
  if (width_of(input) % 2 != 0) fail("x has shape %s; its last axis must be even", input.shape_text().c_str());
  const Operand cosines = describe_beside(cos, "cos", input);
  const Operand sines = describe_beside(sin, "sin", input);
  require_same_shape(sines, cosines);
  return map_rows(x, input, Rotary{{}, cosines.data, sines.data, broadcast_of(cosines, input)});
}

}  // namespace

OPSBUILD_OPERATOR(layer_norm, CompositeExplicitAutograd, "(Tensor x, Tensor weight, Tensor bias, float eps) -> Tensor")
OPSBUILD_OPERATOR(rms_norm, CompositeExplicitAutograd, "(Tensor x, Tensor weight, float eps) -> Tensor")
OPSBUILD_OPERATOR(bias_gelu, CompositeExplicitAutograd, "(Tensor x, Tensor bias) -> Tensor")
OPSBUILD_OPERATOR(softmax, CompositeExplicitAutograd, "(Tensor scores, float scale, bool causal) -> Tensor")
OPSBUILD_OPERATOR(rotary, CompositeExplicitAutograd, "(Tensor x, Tensor cos, Tensor sin) -> Tensor")

}  // namespace opsbuild
