// What the transformer operators share: describing tensors as rows, and running a row kernel on them.
#pragma once

#include "kernels/rows/rows.hpp"
#include "ops/common/gradients.hpp"

namespace opsbuild {

// Describes a tensor of any dtype, which must be contiguous and have at least one axis.
inline Operand describe_array(const Tensor& tensor, const char* name) {
  const Operand operand = describe(tensor, name);
  if (operand.axes == 0) fail("%s has no axis; it must have at least one", name);
  require_contiguous(operand);
  return operand;
}

inline Operand describe_rows(const Tensor& tensor, const char* name) {
  const Operand input = describe_array(tensor, name);
  require_floating(input);
  return input;
}

inline int64_t width_of(const Operand& input) {
  return input.shape[input.axes - 1];
}

inline void require_even_width(const Operand& operand) {
  if (width_of(operand) % 2 != 0) {
    fail("%s has shape %s; its last axis must be even", operand.name, operand.shape_text().c_str());
  }
}

// Describes a tensor that the kernel reads along with `input`, and that must have the same device and dtype.
inline Operand describe_beside(const Tensor& tensor, const char* name, const Operand& input) {
  const Operand operand = describe_rows(tensor, name);
  require_same_device(operand, input);
  require_same_dtype(operand, input);
  return operand;
}

[[noreturn]] inline void fail_on_shape(const Operand& operand, const char* need, const Operand& input) {
  fail("%s has shape %s; it must %s %s, whose shape is %s", operand.name, operand.shape_text().c_str(), need,
       input.name, input.shape_text().c_str());
}

// Checks and returns the ALiBi slopes, or null if there are none. `heads_axis` is the axis of `input` that counts
// heads.
inline const float* head_slopes(const MaybeTensor& tensor, const Operand& input, int64_t heads_axis) {
  if (!tensor) return nullptr;
  const Operand slopes = describe_array(*tensor, "alibi_slopes");
  require_same_device(slopes, input);
  require_float32(slopes);
  if (heads_axis < 0 || slopes.axes != 1 || slopes.size != input.shape[heads_axis]) {
    fail_on_shape(slopes, "be a vector with one number for each head of", input);
  }
  return reinterpret_cast<const float*>(slopes.data);
}

inline int64_t require_window(int64_t window) {
  if (window < 0) fail("window is %lld; it must be positive, or 0 for none", static_cast<long long>(window));
  return window;
}

// Returns the shape of `input`, with `width` as the last axis.
inline std::vector<int64_t> with_width(const Operand& input, int64_t width) {
  std::vector<int64_t> shape(input.shape, input.shape + input.axes);
  shape.back() = width;
  return shape;
}

inline void* writable(const Tensor& tensor) {
  return torch_api::data_of(tensor, Access::kWrite);
}

// Fills in `work.rows`, treating `size` elements as rows of `width`, and runs the work on the input's device.
template <typename Work>
void run_rows(Work work, const Operand& input, const Tensor& output, int64_t size, int64_t width, DType dtype) {
  work.rows = {input.data, writable(output), width == 0 ? 0 : size / width, width, dtype};
  run_on(input.device, work);
}

// Runs a row kernel on `input`, which describes `tensor`, and returns the output as a new tensor of the same shape.
template <typename Work>
Tensor map_rows(const Tensor& tensor, const Operand& input, const Work& work) {
  Tensor output = torch_api::new_empty(tensor, tensor.sizes());
  run_rows(work, input, output, input.size, width_of(input), require_floating(input));
  return output;
}

}  // namespace opsbuild
