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

// Goes before a function of an ordinary header that both the host and the kernels call.
#ifdef __CUDACC__
#define OPSBUILD_ANYWHERE __host__ __device__ __forceinline__
#else
#define OPSBUILD_ANYWHERE inline __attribute__((always_inline))
#endif

namespace opsbuild {

enum class DType : uint8_t { kFloat32, kFloat16, kBFloat16 };

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// Calls body(T{}) with the element type T that `dtype` names.
template <typename Body>
void with_element_type(DType dtype, Body body) {
  if (dtype == DType::kFloat16) return body(Float16{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  body(float{});
}

// The positions [index, index + count) of an array. A Vec, the kernels' vector of fp32 values, holds them in its first
// `count` lanes. `count` is less than the vector's length only at the end of a range.
template <typename Index>
struct LanesOf {
  Index index;
  int count;
  int slot = 0;  // numbers a worker's vectors, for a backend whose Memo is an array of registers
};

struct TwoSums {
  float first;
  float second;
};

// Arrays and long rows are divided among threads in chunks of this many elements. The boundaries do not depend on the
// number of threads, so sums are added in the same order and results do not depend on it either.
constexpr int64_t kChunk = 8192;

// Kernels compute e^x as exp2(x * kLog2E), and where they can, merge the constant into a factor that they apply anyway.
constexpr float kLog2E = 1.44269504F;

// Floats of this size are 1 apart. So adding this constant rounds a number below 2^22 in magnitude to an integer, and
// leaves that integer in the low bits of the sum.
constexpr float kRounder = 0x1.8p23F;

OPSBUILD_ANYWHERE constexpr int64_t divide_up(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit;
}

// Stands in for std::min, which device code cannot call.
template <typename Number>
OPSBUILD_ANYWHERE constexpr Number smaller(Number a, Number b) {
  return a < b ? a : b;
}

// Says whether each array starts on a 16-byte boundary, as a GPU's widest accesses need. Null counts as aligned.
template <typename... Elements>
bool all_aligned(const Elements*... arrays) {
  return (reinterpret_cast<uintptr_t>(arrays) | ...) % 16 == 0;
}

// Turns a counter into bits that pass for random. It is a macro because `word` may be a uint32_t or a SIMD register of
// any instruction set. The multipliers are those of MurmurHash3's last step. The high 16 bits are the best mixed.
#define OPSBUILD_SCRAMBLE(word) \
  (word) = ((word) ^ ((word) >> 16)) * 0x85ebca6bU, (word) = ((word) ^ ((word) >> 13)) * 0xc2b2ae35U

// Work, or an item for for_each_chunk(), may name its common forms, such as the usual mixes of dtypes, with these
// members:
//
//   static constexpr int kForms  the number of forms
//   int form() const             its form, from 0; kForms or more if it has none of them
//   void assume(int form)        sets the fields that the form fixes to the values that they already have
//   bool is_aligned() const      for an item: whether all_aligned() holds for its arrays
//
// A backend may compile compute() once more for each form, after a call of assume() with a constant. The compiler then
// drops the code for all other cases.
template <typename Item, typename = void>
inline constexpr int kFormsOf = 0;

template <typename Item>
inline constexpr int kFormsOf<Item, decltype(void(Item::kForms))> = Item::kForms;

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
