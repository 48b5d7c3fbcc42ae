// The threads of a GPU team, and their reductions. Each GPU backend's Team adds a range of positions to this.
#pragma once

#include "kernels/cuda/lanes.cuh"

namespace opsbuild::gpu {

constexpr int kWarpThreads = 32;
constexpr int kMaxWarps = 16;
constexpr int kMaxThreads = kMaxWarps * kWarpThreads;

// kLanes separate running sums of one thread, one in each lane. `which` must be a constant once loops are unrolled.
struct Sums {
  Vec of{};

  OPSBUILD_MATH void add(int which, Vec x) { of.lane[which] += sum_of_lanes(x); }
};

// The shared memory in which the warps of a block exchange up to kLanes values each.
OPSBUILD_MATH float* values_of_warps() {
  __shared__ float values[kLanes * kMaxWarps];
  return values;
}

// `size` neighbouring threads of a block: a power of two within one warp, or any number of whole warps. All teams of a
// block have the same size.
//
// A reduction shuffles across whole warps, and in a team larger than a warp it also waits at block-wide barriers. So
// every thread of the block must make the same reductions, in the same order. That includes idle teams.
struct Workers {
  int size;
  int rank;

  // Is true for exactly one thread of the team, even if the team is idle.
  OPSBUILD_MATH bool is_leader() const { return rank == 0; }

  // These reduce over all lanes of all the team's threads, and give each thread the same result.
  template <typename Sum>
  OPSBUILD_MATH float sum(const Sum& own) const {
    return add_up(own.total());
  }

  template <typename Sum>
  OPSBUILD_MATH TwoSums sum(const Sum& first, const Sum& second) const {
    float both[] = {first.total(), second.total()};
    fold<2>(both, 0, Add{});
    return {both[0], both[1]};
  }

  OPSBUILD_MATH Vec sum(const Sums& own) const {
    Vec all = own.of;
    fold<kLanes>(all.lane, 0, Add{});
    return all;
  }

  OPSBUILD_MATH float max(Vec x) const { return highest(max_of_lanes(x)); }

  template <typename Magnitude>
  OPSBUILD_MATH float max(const Magnitude& own) const {
    return highest(fminf(own.largest, HUGE_VALF));
  }

  // Returns the largest `own` of all teams in the block. A loop that contains a reduction uses this as its bound, so
  // that all teams run it equally often. This call is itself a reduction.
  OPSBUILD_MATH int max_across_teams(int own) const {
    return static_cast<int>(block().highest(static_cast<float>(own)));
  }

  // These reduce one value from each thread.
  OPSBUILD_MATH float add_up(float value) const {
    fold<1>(&value, 0, Add{});
    return value;
  }

  OPSBUILD_MATH float highest(float value) const {
    fold<1>(&value, -HUGE_VALF, [](float a, float b) { return fmaxf(a, b); });
    return value;
  }

  static OPSBUILD_MATH Workers block() { return {static_cast<int>(blockDim.x), static_cast<int>(threadIdx.x)}; }

 private:
  struct Add {
    OPSBUILD_MATH float operator()(float a, float b) const { return a + b; }
  };

  // Combines `Count` values from each thread: first within each warp by shuffles, then across the team's warps through
  // shared memory.
  template <int Count, typename Combine>
  OPSBUILD_MATH void fold(float* values, float neutral, Combine combine) const {
    const auto exchange = [&](int distance, bool is_in_team) {
      unrolled<Count>([&](int i) {
        const float other = __shfl_xor_sync(0xffffffffU, values[i], distance);
        values[i] = combine(values[i], is_in_team ? other : neutral);
      });
    };
    // A small team makes every shuffle too, which costs less than a branch around each.
    unrolled<5>([&](int step) { exchange(1 << step, size > 1 << step); });
    if (size <= kWarpThreads) return;

    float* const of_warps = values_of_warps() + (threadIdx.x - rank) / kWarpThreads;
    const auto own = static_cast<unsigned>(rank);
    if (own % kWarpThreads == 0)
      unrolled<Count>([&](int i) { of_warps[i * kMaxWarps + own / kWarpThreads] = values[i]; });
    __syncthreads();
    const bool has_warp = static_cast<int>(own % kMaxWarps) * kWarpThreads < size;
    unrolled<Count>([&](int i) { values[i] = has_warp ? of_warps[i * kMaxWarps + own % kMaxWarps] : neutral; });
    __syncthreads();  // the next reduction writes of_warps again
    unrolled<4>([&](int step) { exchange(1 << step, true); });
  }
};

}  // namespace opsbuild::gpu
