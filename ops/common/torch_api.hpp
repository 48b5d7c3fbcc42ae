// All that the bindings use of torch, implemented twice: with the stable ABI when TORCH_TARGET_VERSION is defined, and
// with ATen for a torch that is too old to have the stable ABI.
//
// OPSBUILD_OPERATOR(function, key, signature) registers `function` as the operator opsbuild::function, under the
// dispatch key `key`. With the key CompositeExplicitAutograd one function serves every device, so it can say why it
// refuses a device. It is also reached when all its tensor lists are empty, and torch has no device to dispatch on.
#pragma once

#ifdef TORCH_TARGET_VERSION
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#else
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>
#endif

#include <vector>

#include "ops/common/operand.hpp"

namespace opsbuild::torch_api {

// The kinds of gradient that autograd would now carry through an operation on a tensor.
struct Gradients {
  bool backward = false;
  bool forward = false;
};

#ifdef TORCH_TARGET_VERSION

#define OPSBUILD_KERNEL(name, key, function)          \
  STABLE_TORCH_LIBRARY_IMPL(opsbuild, key, library) { \
    library.impl(name, TORCH_BOX(&(function)));       \
  }
#define OPSBUILD_OPERATOR(function, key, signature)  \
  STABLE_TORCH_LIBRARY_FRAGMENT(opsbuild, library) { \
    library.def(#function signature);                \
  }                                                  \
  OPSBUILD_KERNEL(#function, key, function)

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
template <typename Value>
using Maybe = std::optional<Value>;
using MaybeTensor = Maybe<Tensor>;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

// Calls a C shim that returns one property of a tensor.
template <typename Value>
Value query(AOTITorchError (*shim)(AtenTensorHandle, Value*), const Tensor& tensor) {
  Value value{};
  TORCH_ERROR_CODE_CHECK(shim(tensor.get(), &value));
  return value;
}

// The numbers by which the shims name the usual properties. Each call into libtorch adds to the cost of an operator,
// and Tensor's own methods ask for these numbers anew each time.
struct Codes {
  int32_t strided = aoti_torch_layout_strided();
  int32_t cpu = aoti_torch_device_type_cpu();
  int32_t float32 = aoti_torch_dtype_float32();
  int32_t float16 = aoti_torch_dtype_float16();
  int32_t bfloat16 = aoti_torch_dtype_bfloat16();
};
inline const Codes kCodes;

inline bool is_strided(const Tensor& tensor) {
  return query(aoti_torch_get_layout, tensor) == kCodes.strided;
}

inline bool is_cpu(const Tensor& tensor) {
  return query(aoti_torch_get_device_type, tensor) == kCodes.cpu;
}

inline ScalarType scalar_type(const Tensor& tensor) {
  const int32_t code = query(aoti_torch_get_dtype, tensor);
  if (code == kCodes.float32) return ScalarType::Float;
  if (code == kCodes.bfloat16) return ScalarType::BFloat16;
  return code == kCodes.float16 ? ScalarType::Half : tensor.scalar_type();
}

inline const int64_t* sizes_of(const Tensor& tensor) {
  return query(aoti_torch_get_sizes, tensor);
}

inline const int64_t* strides_of(const Tensor& tensor) {
  return query(aoti_torch_get_strides, tensor);
}

inline int64_t storage_bytes(const Tensor& tensor) {
  return query(aoti_torch_get_storage_size, tensor);
}

// Asks for a mutable pointer only when the kernel will write, because that makes torch copy a copy-on-write tensor.
inline void* data_of(const Tensor& tensor, Access access) {
  return access == Access::kWrite ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
}

// This shim allocates directly, where torch::stable::new_empty goes through the dispatcher twice.
inline Tensor new_empty(const Tensor& model, Shape shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * (shape[axis - 1] > 0 ? shape[axis - 1] : 1);
  }
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
      static_cast<int64_t>(shape.size()), shape.data(), strides.data(), query(aoti_torch_get_dtype, model),
      query(aoti_torch_get_device_type, model), query(aoti_torch_get_device_index, model), &handle));
  return Tensor(handle);
}

inline Tensor new_empty(const Tensor& model, Shape shape, ScalarType type) {
  return torch::stable::new_empty(model, shape, type);
}

inline Tensor new_floats(Device device, int64_t count) {
  const int32_t type =
      device.kind == Device::Kind::kCuda ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  const int64_t stride = 1;
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_empty_strided(1, &count, &stride, aoti_torch_dtype_float32(), type, device.index, &handle));
  return Tensor(handle);
}

inline Tensor contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline Tensor view_of_slice(Tensor flat, int64_t start, const Tensor& model) {
  return torch::stable::view(torch::stable::narrow(flat, 0, start, model.numel()), model.sizes());
}

// Bumps the tensor's version counter, and returns false if torch forbids writing to the tensor. The stable ABI has no
// direct call for this, but copying a tensor onto itself moves no data and counts as a write. Grad mode is off
// meanwhile, or the copy would be refused for a parameter.
inline bool bump_version(const Tensor& tensor) {
  const bool grad_mode = aoti_torch_grad_mode_is_enabled();
  aoti_torch_grad_mode_set_enabled(false);
  const AOTITorchError status = aoti_torch_copy_(tensor.get(), tensor.get(), 0);
  aoti_torch_grad_mode_set_enabled(grad_mode);
  return status == AOTI_TORCH_SUCCESS;
}

// Calls an ATen operator that answers a question about one tensor.
inline bool ask(const char* name, const Tensor& tensor) {
  StableIValue stack[] = {torch::stable::detail::from(tensor)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(name, "", stack, TORCH_ABI_VERSION));
  return torch::stable::detail::to<bool>(stack[0]);
}

inline bool is_leaf(const Tensor& tensor) {
  return ask("aten::is_leaf", tensor);
}

// Grad mode does not tell, since it stays on in a call that torch has sent past autograd. So this makes a tensor that
// requires a gradient, and looks whether a view of it gets a history.
inline bool autograd_is_recording() {
  if (!aoti_torch_grad_mode_is_enabled()) return false;
  const Tensor probe = new_floats({Device::Kind::kCpu, -1}, 0);
  StableIValue stack[] = {torch::stable::detail::from(probe), torch::stable::detail::from(true)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::requires_grad_", "", stack, TORCH_ABI_VERSION));
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::alias", "", stack, TORCH_ABI_VERSION));
  return !is_leaf(torch::stable::detail::to<Tensor>(stack[0]));
}

// The stable ABI has no direct call for this either. `_unpack_dual` returns a view of the tensor, and its tangent. It
// fails in a call that torch has sent past autograd.
inline Gradients gradients_of(const Tensor& tensor) {
  if (!tensor.defined() || !is_strided(tensor) || ask("aten::is_inference", tensor)) return {};
  StableIValue stack[] = {torch::stable::detail::from(tensor), torch::stable::detail::from(int64_t{0})};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::_unpack_dual", "", stack, TORCH_ABI_VERSION));
  const auto view = torch::stable::detail::to<Tensor>(stack[0]);
  const auto tangent = torch::stable::detail::to<Tensor>(stack[1]);
  return {!is_leaf(view), tangent.defined()};
}

inline void parallel_for(int64_t count, int64_t grain, Threads::Body body, void* context) {
  TORCH_ERROR_CODE_CHECK(torch_parallel_for(0, count, grain, body, context));
}

#else

#define OPSBUILD_KERNEL(name, key, function)   \
  TORCH_LIBRARY_IMPL(opsbuild, key, library) { \
    library.impl(name, &(function));           \
  }
#define OPSBUILD_OPERATOR(function, key, signature) \
  TORCH_LIBRARY_FRAGMENT(opsbuild, library) {       \
    library.def(#function signature);               \
  }                                                 \
  OPSBUILD_KERNEL(#function, key, function)

using at::ScalarType;
using at::Tensor;
template <typename Value>
using Maybe = decltype(c10::IValue().toOptional<Value>());  // not std::optional before torch 2.2
using MaybeTensor = Maybe<Tensor>;
using Shape = at::IntArrayRef;

inline bool is_strided(const Tensor& tensor) {
  return tensor.layout() == at::kStrided;
}

inline bool is_cpu(const Tensor& tensor) {
  return tensor.is_cpu();
}

inline ScalarType scalar_type(const Tensor& tensor) {
  return tensor.scalar_type();
}

inline const int64_t* sizes_of(const Tensor& tensor) {
  return tensor.sizes().data();
}

inline const int64_t* strides_of(const Tensor& tensor) {
  return tensor.strides().data();
}

inline int64_t storage_bytes(const Tensor& tensor) {
  return static_cast<int64_t>(tensor.storage().nbytes());
}

inline void* data_of(const Tensor& tensor, Access /*access*/) {
  return tensor.data_ptr();
}

inline Tensor new_empty(const Tensor& model, Shape shape) {
  return model.new_empty(shape);
}

inline Tensor new_empty(const Tensor& model, Shape shape, ScalarType type) {
  return model.new_empty(shape, model.options().dtype(type));
}

inline Tensor new_floats(Device device, int64_t count) {
  const at::Device place(device.kind == Device::Kind::kCuda ? at::kCUDA : at::kCPU, device.index);
  return at::empty({count}, at::TensorOptions(place).dtype(at::kFloat));
}

inline Tensor contiguous(const Tensor& tensor) {
  return tensor.contiguous();
}

inline Tensor view_of_slice(const Tensor& flat, int64_t start, const Tensor& model) {
  return flat.narrow(0, start, model.numel()).view(model.sizes());
}

inline bool bump_version(const Tensor& tensor) {
  if (tensor.is_inference()) return c10::InferenceMode::is_enabled();
  tensor.unsafeGetTensorImpl()->bump_version();
  return true;
}

inline bool autograd_is_recording() {
  return c10::GradMode::is_enabled() &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

inline bool is_leaf(const Tensor& tensor) {
  return tensor.is_leaf();
}

inline Gradients gradients_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {c10::GradMode::is_enabled() && tensor.requires_grad(), tensor._fw_grad(0).defined()};
}

// at::parallel_for is a template, which uses one thread unless its caller is compiled with OpenMP. A TensorIterator
// calls it from inside libtorch, so this iterates over a tensor that has one byte for each thread's share.
inline void parallel_for(int64_t count, int64_t grain, Threads::Body body, void* context) {
  const int64_t shares = std::min<int64_t>(at::get_num_threads(), divide_up(count, grain));
  if (shares <= 1) return body(0, count, context);
  const int64_t share = divide_up(count, shares);
  Tensor marks = at::empty({shares}, at::kByte);
  const auto run_shares = [&](char** mark, const int64_t* /*strides*/, int64_t taken) {
    const int64_t first = *mark - static_cast<char*>(marks.data_ptr());
    body(std::min(first * share, count), std::min((first + taken) * share, count), context);
  };
  at::TensorIterator::nullary_op(marks).for_each(run_shares, 1);
}

#endif

}  // namespace opsbuild::torch_api
