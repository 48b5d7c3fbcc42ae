// The part of the CUDA runtime that the kernels use, for a host compiler. emulator.cpp runs it.
#pragma once

#include <math.h>

#include <cstdint>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time on each host thread.
#define __shared__ static thread_local

void __syncthreads(int line = __builtin_LINE());
float __shfl_xor_sync(unsigned mask, float value, int distance);
// NOLINTEND(bugprone-reserved-identifier)

struct dim3 {
  explicit dim3(unsigned count = 1) : x(count) {}
  unsigned x;
};

// The emulated build traps on a misaligned access to this, as a GPU would.
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void __stwb(uint4* target, uint4 word) {  // NOLINT(bugprone-reserved-identifier): CUDA's name
  *target = word;
}

using cudaStream_t = struct EmulatedStream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };

const char* cudaGetErrorString(cudaError_t error);

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

namespace emulator {

dim3 thread_index();
dim3 block_index();
cudaError_t run_grid(dim3 grid, dim3 block, void (*thread)(void* context), void* context);

template <typename... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Index...>) {
  kernel(*static_cast<Parameters*>(arguments[Index])...);
}

}  // namespace emulator

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())

template <typename... Parameters>
cudaError_t launch_emulated(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "more argument bytes than a launch can carry");
  auto thread = [&] { emulator::call(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
  return emulator::run_grid(
      grid, block, [](void* context) { (*static_cast<decltype(thread)*>(context))(); }, &thread);
}

template <typename Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** arguments, size_t /*shared_bytes*/,
                             cudaStream_t /*stream*/) {
  return launch_emulated(kernel, grid, block, arguments);
}
