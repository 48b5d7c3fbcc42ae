// The part of the CUDA runtime that the kernels use, for a host compiler. emulator.cpp runs it.
#pragma once

#include <math.h>

#include <cstdint>
#include <utility>

#define CUDART_VERSION 13000

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time on each host thread.
#define __shared__ static thread_local

void __syncthreads(int line = __builtin_LINE());
float __shfl_sync(unsigned mask, float value, int lane);
float __shfl_xor_sync(unsigned mask, float value, int distance);

inline void __syncwarp() {
  __shfl_xor_sync(0xffffffffU, 0, 0);
}

// Each of the selector's four digits picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (unsigned i = 0; i < 4; ++i)
    picked |= static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}

inline float __uint_as_float(unsigned bits) {
  return __builtin_bit_cast(float, bits);
}

inline unsigned __float_as_uint(float value) {
  return __builtin_bit_cast(unsigned, value);
}

template <typename Word>
Word __ldg(const Word* source) {
  return *source;
}

template <typename Word>
void __stwb(Word* target, Word word) {
  *target = word;
}
// NOLINTEND(bugprone-reserved-identifier)

struct dim3 {
  explicit dim3(unsigned count = 1) : x(count) {}
  unsigned x;
};

inline float rsqrtf(float x) {
  return 1 / sqrtf(x);
}

// The emulated build traps on a misaligned access to these, as a GPU would.
struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

using cudaStream_t = struct EmulatedStream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };

const char* cudaGetErrorString(cudaError_t error);

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

namespace emulator {

dim3 thread_index();
dim3 block_index();
dim3 block_size();
void log_launch(const void* kernel);
cudaError_t run_grid(dim3 grid, dim3 block, unsigned cluster_blocks, void (*thread)(void* context), void* context);

// What a thread gives to the others in a shuffle or a matrix product.
struct Offer {
  float values[12];
};

// These wait for the whole warp or cluster. They return the offer of each of the warp's threads, or of the first thread
// of each of the cluster's blocks, which stay valid until the next exchange.
const Offer* exchange_in_warp(const Offer& own);
const Offer* exchange_in_cluster(const Offer& own);

template <typename... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Index...>) {
  kernel(*static_cast<Parameters*>(arguments[Index])...);
}

}  // namespace emulator

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_size())

template <typename... Parameters>
cudaError_t launch_emulated(void (*kernel)(Parameters...), dim3 grid, dim3 block, unsigned cluster_blocks,
                            void** arguments) {
  static_assert((sizeof(Parameters) + ...) <= 32764, "more argument bytes than a launch can carry");
  emulator::log_launch(reinterpret_cast<const void*>(kernel));
  auto thread = [&] { emulator::call(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
  return emulator::run_grid(
      grid, block, cluster_blocks, [](void* context) { (*static_cast<decltype(thread)*>(context))(); }, &thread);
}

template <typename Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** arguments, size_t /*shared_bytes*/,
                             cudaStream_t /*stream*/) {
  return launch_emulated(kernel, grid, block, 1, arguments);
}
