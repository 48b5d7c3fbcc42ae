// What all kernels have in common: the element types, and run(), which does work on the CPU or on a GPU.
//
// Each folder such as rows/ or optimizer/ holds a family of kernels. The family's header declares its work structs,
// which are plain pointers and sizes that describe one call. A binding in ops/ checks its tensors, fills in such a
// struct and passes it to run(). The kernels do not check their arguments again.
//
// The maths is written once, in a *_kernel.hpp file, which cpu/each_isa.hpp compiles for each instruction set and
// cuda/backend.cuh for the GPU. common/backend_contract.hpp describes the types and functions that such a file may use.
#pragma once

#include <cstdint>

namespace opsbuild {

enum class DType : uint8_t { kFloat32, kFloat16, kBFloat16 };

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// The positions [index, index + count) of an array. A Vec, the kernels' vector of fp32 values, holds them in its first
// `count` lanes. `count` is less than the vector's length only at the end of a range.
struct Lanes {
  int64_t index;
  int count;
};

// Arrays and long rows are divided among threads in chunks of this many elements. The boundaries do not depend on the
// number of threads, so sums are added in the same order and results do not depend on it either.
constexpr int64_t kChunk = 8192;

// Kernels compute e^x as exp2(x * kLog2E), and where they can, merge the constant into a factor that they apply anyway.
constexpr float kLog2E = 1.44269504F;

constexpr int64_t divide_up(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit;
}

// The caller's thread pool. `parallel_for` calls `body` on disjoint ranges that cover [0, count), of about `grain`
// or more each, and returns when all are done.
struct Threads {
  using Body = void (*)(int64_t begin, int64_t end, void* context);
  void (*parallel_for)(int64_t count, int64_t grain, Body body, void* context);
};

// A cudaStream_t of the current device.
struct Stream {
  void* handle;
};

// Does `work` on the CPU. Each family's *_cpu.cpp instantiates this for its structs.
template <typename Work>
void run(const Work& work, Threads threads);

// Queues `work` on a GPU and returns without waiting; throws if a launch is refused. Instantiated in *_cuda.cu.
template <typename Work>
void run(const Work& work, Stream stream);

}  // namespace opsbuild
