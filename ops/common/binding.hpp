// What every binding shares. A binding is the function behind a torch operator: it describes its tensors as Operands,
// checks them, fills in a kernel's work struct, and runs that on the tensors' device.
#pragma once

#include "kernels/common/error.hpp"
#include "ops/common/gpu.hpp"
#include "ops/common/torch_api.hpp"

namespace opsbuild {

using torch_api::MaybeTensor;
using torch_api::Tensor;
using Tensors = std::vector<Tensor>;

constexpr Threads kTorchThreads{torch_api::parallel_for};
constexpr Device kCpu{Device::Kind::kCpu, -1};

inline Device place_of(const Tensor& tensor) {
  if (torch_api::is_cpu(tensor)) return kCpu;
  return {tensor.is_cuda() ? Device::Kind::kCuda : Device::Kind::kOther, static_cast<int>(tensor.get_device())};
}

inline std::optional<DType> kernel_dtype(torch_api::ScalarType type) {
  if (type == torch_api::ScalarType::Float) return DType::kFloat32;
  if (type == torch_api::ScalarType::Half) return DType::kFloat16;
  if (type == torch_api::ScalarType::BFloat16) return DType::kBFloat16;
  return std::nullopt;
}

// Describes a tensor as an Operand. Throws if no kernel of this build could read it: if it is None, sparse, on an
// unsupported device or larger than its storage. `position` is its index if the argument is a list.
inline Operand describe(const Tensor& tensor, const char* name, Access access = Access::kRead, int64_t position = -1) {
  Operand operand{};
  operand.name = name;
  operand.position = position;
  operand.access = access;
  if (!tensor.defined()) fail("%s is None; it must be a tensor", operand.label().c_str());
  if (!torch_api::is_strided(tensor)) fail("%s is sparse; it must be dense", operand.label().c_str());
  operand.device = place_of(tensor);
  require_usable_device(operand);

  const torch_api::ScalarType type = torch_api::scalar_type(tensor);
  operand.dtype_name = toString(type);
  operand.dtype = kernel_dtype(type);
  operand.element_bytes = !operand.dtype                     ? static_cast<int64_t>(tensor.element_size())
                          : operand.dtype == DType::kFloat32 ? 4
                                                             : 2;
  operand.data = static_cast<char*>(torch_api::data_of(tensor, access));
  operand.axes = tensor.dim();
  operand.shape = torch_api::sizes_of(tensor);
  operand.strides = torch_api::strides_of(tensor);
  operand.size = tensor.numel();
  require_in_storage(operand, torch_api::storage_bytes(tensor) - tensor.storage_offset() * operand.element_bytes);
  return operand;
}

// Whether a binding can check the numbers in a tensor. Reading them from a GPU would mean waiting for its stream.
inline bool can_read_values([[maybe_unused]] Device device) {
#ifdef USE_CUDA
  return !is_gpu(device);
#else
  return true;
#endif
}

// Runs `work` on torch's CPU threads, or queues it on torch's current stream if `device` is a GPU.
template <typename Work>
void run_on([[maybe_unused]] Device device, const Work& work) {
#ifdef USE_CUDA
  if (is_gpu(device)) {
    const auto launch = [](const void* erased, Stream stream) { run(*static_cast<const Work*>(erased), stream); };
    return with_current_stream(device, launch, &work);
  }
#endif
  run(work, kTorchThreads);
}

}  // namespace opsbuild
