// The GPU threads that share a row or a chunk, and their reductions. cpu/team.hpp offers the same names.
#pragma once

#include "kernels/cuda/vec.cuh"

namespace opsbuild::gpu {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;

// A running sum. A team has so many lanes that each gets few terms.
struct Sum {
  Vec total{};

  OPSBUILD_MATH void add(Vec x) { total = total + x; }
};

// `size` neighbouring threads of a block, which share the positions [begin, end). All teams of a block have one
// size, a power of two. Every thread of the block must take part in each sum() and max(), so those may not be called
// under a condition that differs between rows.
struct Team {
  int64_t begin;
  int64_t end;
  int size;

  OPSBUILD_MATH int rank() const { return static_cast<int>(threadIdx.x) & (size - 1); }

  // Calls body(Lanes) on each vector's worth of positions; neighbouring threads get neighbouring vectors.
  template <typename Body>
  OPSBUILD_MATH void each(Body body) const {
    for (int64_t index = begin + int64_t{kLanes} * rank(); index < end; index += int64_t{kLanes} * size) {
      body(Lanes{index, end - index < kLanes ? static_cast<int>(end - index) : kLanes});
    }
  }

  // The same threads on [0, limit). A team with nothing to do stays idle.
  OPSBUILD_MATH Team over(int64_t limit) const { return {0, begin < end ? limit : 0, size}; }

  // True for exactly one thread.
  OPSBUILD_MATH bool leads() const { return rank() == 0; }

  // Over all lanes of all threads; each thread gets the same result.
  OPSBUILD_MATH float sum(const Sum& own) const {
    return fold(own.total, [](float a, float b) { return a + b; });
  }

  OPSBUILD_MATH float max(Vec x) const {
    return fold(x, [](float a, float b) { return fmaxf(a, b); });
  }

 private:
  template <typename Combine>
  OPSBUILD_MATH float fold(Vec x, Combine combine) const {
    float value = x.lane[0];
    OPSBUILD_UNROLL
    for (int i = 1; i < kLanes; ++i) value = combine(value, x.lane[i]);
    for (int distance = (size < kWarpThreads ? size : kWarpThreads) / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (size <= kWarpThreads) return value;

    __shared__ float of_warp[kBlockThreads / kWarpThreads];
    const int thread = static_cast<int>(threadIdx.x);
    if (thread % kWarpThreads == 0) of_warp[thread / kWarpThreads] = value;
    __syncthreads();
    const int first_warp = (thread - rank()) / kWarpThreads;
    value = of_warp[first_warp];
    for (int i = 1; i < size / kWarpThreads; ++i) value = combine(value, of_warp[first_warp + i]);
    __syncthreads();  // the next reduction writes of_warp again
    return value;
  }
};

}  // namespace opsbuild::gpu
