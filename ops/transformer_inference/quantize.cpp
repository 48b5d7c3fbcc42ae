// The operators that turn groups of a row into 8-bit or 4-bit codes with one scale each, and back.
#include <algorithm>
#include <tuple>

#include "ops/transformer_inference/row_operands.hpp"

namespace opsbuild {
namespace {

using torch_api::ScalarType;

int64_t codes_in_byte(int64_t bits) {
  if (bits != 8 && bits != 4) fail("bits is %lld; it must be 8 or 4", static_cast<long long>(bits));
  return 8 / bits;
}

std::tuple<Tensor, Tensor> quantize(const Tensor& x, int64_t bits, int64_t group_size) {
  const Operand input = describe_rows(x, "x");
  const int64_t in_byte = codes_in_byte(bits);
  if (group_size <= 0 || width_of(input) % group_size != 0 || group_size % in_byte != 0) {
    fail("group_size is %lld; it must be positive, even for 4 bits, and divide the last axis of x, whose shape is %s",
         static_cast<long long>(group_size), input.shape_text().c_str());
  }
  Tensor codes = torch_api::new_empty(x, with_width(input, width_of(input) / in_byte), ScalarType::Char);
  Tensor scales = torch_api::new_empty(x, with_width(input, width_of(input) / group_size), ScalarType::Float);
  auto* const factors = static_cast<float*>(writable(scales));
  if (bits == 8) {
    run_rows(Quantize<8>{{}, factors}, input, codes, input.size, group_size, require_floating(input));
  } else {
    run_rows(Quantize<4>{{}, factors}, input, codes, input.size, group_size, require_floating(input));
  }
  return {std::move(codes), std::move(scales)};
}

Tensor dequantize(const Tensor& codes, const Tensor& scales, int64_t bits, ScalarType dtype) {
  const Operand input = describe_array(codes, "codes");
  require_dtype(input, "Char");
  const Operand groups = describe_array(scales, "scales");
  require_same_device(groups, input);
  require_float32(groups);
  const int64_t count = width_of(groups);
  if (!std::equal(groups.shape, groups.shape + groups.axes - 1, input.shape, input.shape + input.axes - 1) ||
      (count == 0 ? width_of(input) != 0 : width_of(input) % count != 0)) {
    fail_on_shape(groups, "have a last axis that divides, and otherwise the shape of,", input);
  }
  const int64_t in_byte = codes_in_byte(bits);
  const std::optional<DType> type = kernel_dtype(dtype);
  if (!type) fail("dtype is %s; it must be Float, Half or BFloat16", toString(dtype));

  const int64_t width = width_of(input) * in_byte;
  const int64_t group_size = count == 0 ? 0 : width / count;
  Tensor output = torch_api::new_empty(codes, with_width(input, width), dtype);
  const auto* const factors = reinterpret_cast<const float*>(groups.data);
  if (bits == 8) {
    run_rows(Dequantize<8>{{}, factors}, input, output, input.size * in_byte, group_size, *type);
  } else {
    run_rows(Dequantize<4>{{}, factors}, input, output, input.size * in_byte, group_size, *type);
  }
  return output;
}

}  // namespace

OPSBUILD_FORWARD_OPERATOR(quantize, "(Tensor x, int bits, int group_size) -> (Tensor, Tensor)")
OPSBUILD_FORWARD_OPERATOR(dequantize, "(Tensor codes, Tensor scales, int bits, ScalarType dtype) -> Tensor")

}  // namespace opsbuild
