// The GPU threads that share a row or a chunk, and their reductions. cpu/team.hpp offers the same names.
#pragma once

#include "kernels/cuda/codes.cuh"
#include "kernels/cuda/lanes.cuh"

namespace opsbuild::gpu {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;

// A running sum. A team has so many lanes that each gets few terms.
struct Sum {
  Vec total{};

  OPSBUILD_MATH void add(Vec x) { total = total + x; }
};

// One short running sum for each lane of a Vec. `which` must be a constant once loops are unrolled.
struct Sums {
  Vec of{};

  OPSBUILD_MATH void add(int which, Vec x) { of.lane[which] += sum_of_lanes(x); }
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

  // The same threads on [first, limit), or on [0, limit). A team with nothing to do stays idle.
  OPSBUILD_MATH Team within(int64_t first, int64_t limit) const { return {first, begin < end ? limit : first, size}; }
  OPSBUILD_MATH Team over(int64_t limit) const { return within(0, limit); }

  // True for exactly one thread.
  OPSBUILD_MATH bool is_leader() const { return rank() == 0; }

  // Over all lanes of all threads; each thread gets the same result.
  OPSBUILD_MATH float sum(const Sum& own) const { return add_up(sum_of_lanes(own.total)); }

  OPSBUILD_MATH Vec sum(const Sums& own) const {
    return lanewise([&](int i) { return add_up(own.of.lane[i]); });
  }

  OPSBUILD_MATH float max(Vec x) const {
    return fold(max_of_lanes(x), [](float a, float b) { return fmaxf(a, b); });
  }

  // The bound of a loop that has a reduction in it, given this team's own: the largest in the block. A reduction too.
  OPSBUILD_MATH int max_across_teams(int own) const {
    return static_cast<int>(Team{begin, end, kBlockThreads}.max(broadcast(static_cast<float>(own))));
  }

 private:
  OPSBUILD_MATH float add_up(float value) const {
    return fold(value, [](float a, float b) { return a + b; });
  }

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

// What a team remembers of a row between passes: each thread's first vector, in registers. That is all of a row of up
// to kMemoCapacity; the rest of a longer one is computed again, from cache.
class Memo {
 public:
  OPSBUILD_MATH explicit Memo(Team team) : index_(team.begin + int64_t{kLanes} * team.rank()) {}

  OPSBUILD_MATH Vec put(Lanes at, Vec x) {
    if (at.index == index_) value_ = x;
    return x;
  }

  // For rows that are known to fit.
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
