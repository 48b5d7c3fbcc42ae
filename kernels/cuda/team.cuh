// The GPU's Team, Sum, Sums and Memo: the threads that share a row or a chunk, and their reductions.
// common/backend_contract.hpp says how kernels use these.
#pragma once

#include "kernels/cuda/codes.cuh"
#include "kernels/cuda/lanes.cuh"

namespace opsbuild::gpu {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;

// One thread's running sum. A team has so many lanes that each gets few terms, so one accumulator is accurate enough.
struct Sum {
  Vec total{};

  OPSBUILD_MATH void add(Vec x) { total = total + x; }
};

// kLanes separate running sums of one thread, one in each lane. `which` must be a constant once loops are unrolled.
struct Sums {
  Vec of{};

  OPSBUILD_MATH void add(int which, Vec x) { of.lane[which] += sum_of_lanes(x); }
};

// A team is `size` neighbouring threads of a block, which share the positions [begin, end). The kernels in launch.cuh
// make one in every thread, and rank() tells the threads apart. All teams of a block have the same size, a power of
// two.
//
// A reduction shuffles across whole warps, and in a team larger than a warp it also waits at block-wide barriers. So
// every thread of the block must make the same calls of sum(), max() and max_across_teams(), in the same order. That
// includes idle teams, whose range is empty. A reduction may not be under a condition that differs between rows.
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

  // Return the same threads on the positions [first, limit), or on [0, limit). An idle team stays idle.
  OPSBUILD_MATH Team within(int64_t first, int64_t limit) const { return {first, begin < end ? limit : first, size}; }
  OPSBUILD_MATH Team over(int64_t limit) const { return within(0, limit); }

  // Is true for exactly one thread of the team, even if the team is idle.
  OPSBUILD_MATH bool is_leader() const { return rank() == 0; }

  // These reduce over all lanes of all the team's threads, and give each thread the same result.
  OPSBUILD_MATH float sum(const Sum& own) const { return add_up(sum_of_lanes(own.total)); }

  OPSBUILD_MATH Vec sum(const Sums& own) const {
    return lanewise([&](int i) { return add_up(own.of.lane[i]); });
  }

  OPSBUILD_MATH float max(Vec x) const {
    return fold(max_of_lanes(x), [](float a, float b) { return fmaxf(a, b); });
  }

  // Returns the largest `own` of all teams in the block. A loop that contains a reduction uses this as its bound, so
  // that all teams run it equally often. This call is itself a reduction.
  OPSBUILD_MATH int max_across_teams(int own) const {
    return static_cast<int>(Team{begin, end, kBlockThreads}.max(broadcast(static_cast<float>(own))));
  }

 private:
  OPSBUILD_MATH float add_up(float value) const {
    return fold(value, [](float a, float b) { return a + b; });
  }

  // Combines one value from each thread: first within each warp by shuffles, then across the team's warps through
  // shared memory.
  template <typename Combine>
  OPSBUILD_MATH float fold(float value, Combine combine) const {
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

constexpr int64_t kMemoCapacity = int64_t{kLanes} * kBlockThreads;

// Keeps a row's fp32 values between passes. Each thread keeps only the first vector that Team::each() gives it, in
// registers, and put() ignores all others. That covers a whole row of up to kMemoCapacity positions. For the rest of a
// longer row, get() calls `recompute`, whose inputs are by then likely to be in the cache. Construct the Memo from the
// team whose each() supplies the positions, and call put() before get().
class Memo {
 public:
  OPSBUILD_MATH explicit Memo(Team team) : index_(team.begin + int64_t{kLanes} * team.rank()) {}

  OPSBUILD_MATH Vec put(Lanes at, Vec x) {
    if (at.index == index_) value_ = x;
    return x;
  }

  // This form is only for rows of at most kMemoCapacity positions, in which each thread has at most one vector.
  OPSBUILD_MATH Vec get(Lanes /*at*/) const { return value_; }

  template <typename Again>
  OPSBUILD_MATH Vec get(Lanes at, const Again& recompute) const {
    if (at.index == index_) return value_;
    return recompute(at);
  }

 private:
  int64_t index_;
  Vec value_{};
};

}  // namespace opsbuild::gpu
