// Stands in for ops/common/gpu.cpp, and sends CPU tensors to the CUDA kernels.
#include "ops/common/gpu.hpp"

namespace opsbuild {

bool is_gpu(Device /*device*/) {
  return true;
}

void with_current_stream(Device /*device*/, void (*launch)(const void* work, Stream stream), const void* work) {
  launch(work, Stream{});
}

}  // namespace opsbuild
