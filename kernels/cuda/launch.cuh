// Queues a kernel. Nothing in this folder allocates, copies to the device or waits for it, so every launch can be
// captured in a CUDA graph.
#pragma once

#include "kernels/common/error.hpp"
#include "kernels/cuda/workers.cuh"

namespace opsbuild::gpu {

using Executor = Stream;

// Limits the registers of each of a kernel's threads, which decides how many threads a multiprocessor holds at once. It
// does so by asking for one or two resident blocks that together need all 65,536. A launch may have smaller blocks.
// Compute capability 7.5 holds only 1,024 threads, so there any number up to 64 means 64.
#if __CUDA_ARCH__ == 750
constexpr int kMostResidentThreads = 1024;
#else
constexpr int kMostResidentThreads = 1536;
#endif
template <int Registers>
constexpr int kResidentThreads = smaller(65536 / Registers / 128 * 128, kMostResidentThreads);
template <int Registers>
constexpr int kResidentBlocks = kResidentThreads<Registers> >= 2 * kMaxThreads ? 2 : 1;
#define OPSBUILD_AT_MOST_REGISTERS(count) \
  __launch_bounds__(kResidentThreads<count> / kResidentBlocks<count>, kResidentBlocks<count>)

struct Grid {
  int64_t blocks;
  int threads;

  dim3 checked_blocks() const {
    if (blocks > INT32_MAX) fail("the tensors need more blocks than one CUDA launch can have");
    return dim3(static_cast<unsigned>(blocks));
  }
};

inline void require_launched(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, which torch would otherwise blame on its own next kernel
  fail("a CUDA kernel could not be launched: %s; `opsbuild report` says whether the op fits this GPU",
       cudaGetErrorString(status));
}

// Queues `kernel` with no dynamic shared memory, and throws if CUDA refuses. It calls cudaLaunchKernel instead of using
// <<<>>>, so that a host compiler can compile this file for tests/emulator.
template <typename... Parameters>
void launch(void (*kernel)(Parameters...), Grid grid, Stream stream, const Parameters&... arguments) {
  void* pointers[] = {const_cast<Parameters*>(&arguments)...};
  // Older toolkits declare the kernel as `const T*`, from which T cannot be deduced.
  require_launched(cudaLaunchKernel<void(Parameters...)>(kernel, grid.checked_blocks(), dim3(grid.threads), pointers, 0,
                                                         static_cast<cudaStream_t>(stream.handle)));
}

}  // namespace opsbuild::gpu
