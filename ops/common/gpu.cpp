// Selects a GPU and finds its stream, through the C shims or, for an old torch, through c10.
#include "ops/common/gpu.hpp"

#ifdef TORCH_TARGET_VERSION
#include <torch/csrc/stable/accelerator.h>
#else
#include <c10/cuda/CUDAGuard.h>
#endif

namespace opsbuild {

bool is_gpu(Device device) {
  return device.kind == Device::Kind::kCuda;
}

void with_current_stream(Device device, void (*launch)(const void* work, Stream stream), const void* work) {
  Stream stream{};
#ifdef TORCH_TARGET_VERSION
  const torch::stable::accelerator::DeviceGuard guard(device.index);
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device.index, &stream.handle));
#else
  const c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(device.index));
  stream.handle = c10::cuda::getCurrentCUDAStream().stream();
#endif
  launch(work, stream);
}

}  // namespace opsbuild
