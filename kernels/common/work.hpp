// What every kernel family has in common: the element types, and the two places where work can run.
//
// A piece of work is a plain struct of pointers and sizes, declared in its family's header. Its maths is written
// once, in a *_kernel.hpp file, over a vector type `Vec` and a `Team` of workers. Such a file has no include guard
// and no namespace: cpu/each_isa.hpp compiles it for each instruction set, and cuda/backend.cuh for the GPU.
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

// The positions [index, index + count) of an array. A Vec holds them in its first `count` lanes.
struct Lanes {
  int64_t index;
  int count;
};

// Arrays and long rows are shared out in pieces of this many elements. The cut does not depend on the number of
// threads, so neither do results.
constexpr int64_t kChunk = 8192;

// e^x is exp2(x * kLog2E). Kernels fold this into a factor that they apply anyway.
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
