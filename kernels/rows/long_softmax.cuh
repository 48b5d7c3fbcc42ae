// Softmax of rows that are too long for one block's registers, such as those over a vocabulary. Include it after the
// backends.
//
// A row gets a cluster of blocks, or one block on a GPU without clusters. They go through it in rounds. Each thread
// keeps a running peak and total of its own, so the row needs only one exchange between blocks. The weights of the last
// round are still in registers then, and the earlier rounds are read again, the most recent first, from the caches.
#pragma once

#include "kernels/cuda/hopper.cuh"

namespace opsbuild::gpu {

// The backend's types for a plain softmax of aligned, whole vectors, and for any other.
template <typename T, bool Usual>
struct LongRow {
  template <typename For16Bits, typename ForFloat, typename ForOthers>
  using Choose = std::conditional_t<Usual, std::conditional_t<sizeof(T) == 2, For16Bits, ForFloat>, ForOthers>;
  using Team = Choose<held4::Team, held2::Team, general::Team>;
  using Scores = Choose<held4::Scores<T>, held2::Scores<T>, general::Scores<T>>;
  using Index = decltype(Team::begin);

  static OPSBUILD_MATH void store(T* array, LanesOf<Index> at, Vec x) {
    if constexpr (Usual) {
      held4::store(array, at, x);
    } else {
      general::store(array, at, x);
    }
  }
};

// Has the workers bring a row that is soon to start into the L2 cache, which keeps the memory busy during an exchange.
template <typename T>
OPSBUILD_MATH void prefetch_later_row(const Rows& rows, Row<T> own, Workers workers) {
  constexpr int64_t kLine = 128 / sizeof(T);
  constexpr int64_t kAhead = (int64_t{4} << 20) / sizeof(T);
  const int64_t first = own.index * rows.width + kAhead;
  const int64_t end = smaller(first + rows.width, rows.count * rows.width);
  OPSBUILD_DO_NOT_UNROLL
  for (int64_t index = first + workers.rank * kLine; index < end; index += workers.size * kLine) {
    prefetch_line(static_cast<const T*>(rows.input) + index);
  }
}

// Blocks are numbered as [rows, 2^shift].
template <typename T, bool Usual>
__global__ void OPSBUILD_AT_MOST_REGISTERS(64) long_softmax_kernel(const Softmax given, const int shift) {
  using Backend = LongRow<T, Usual>;
  using Team = typename Backend::Team;
  using Index = typename Backend::Index;
  using Lanes = LanesOf<Index>;
  Softmax work = given;
  if constexpr (Usual) work.assume(0);
  const int blocks = 1 << shift;
  const ClusterExchange cluster(blocks);
  const Row<T> row{blockIdx.x >> shift};
  const typename Backend::Scores scores(work, row);
  const auto rescale = [&](float from, float to) { return exp2_of((from - to) * scores.late_scale); };

  const Workers block = Workers::block();
  const Workers all{block.size << shift, static_cast<int>(blockIdx.x & (blocks - 1)) * block.size + block.rank};
  const Index round_columns = all.size * kLanes * Team::kVectorsEach;
  const auto round_at = [&](Index first) {
    return Team{all, first, smaller(first + round_columns, scores.covered_end)};
  };

  // The peak starts finite, so that a score of -infinity gets a weight of 0 even if it comes first.
  float peak = -FLT_MAX;
  float total = 0;
  Vec weights[Team::kVectorsEach]{};
  Index first = scores.covered_begin;
  OPSBUILD_DO_NOT_UNROLL
  for (; first < scores.covered_end; first += round_columns) {
    const float before = peak;
    round_at(first).each([&](Lanes at) { peak = fmaxf(peak, max_of_lanes(weights[at.slot] = scores(at))); });
    total *= rescale(before, peak);
    round_at(first).each(
        [&](Lanes at) { total += sum_of_lanes(weights[at.slot] = scores.weight_of(weights[at.slot], peak)); });
  }

  if constexpr (Usual) prefetch_later_row(work.rows, row, all);
  const float block_peak = block.highest(peak);
  const float2 other =
      cluster.exchange({block_peak, block.add_up(total * rescale(peak, block_peak))}, block.rank & (blocks - 1));
  const Workers others{blocks, block.rank & (blocks - 1)};
  const float row_peak = others.highest(other.x);
  const float inverse = reciprocal(others.add_up(other.y * rescale(other.x, row_peak)));

  T* const output = general::output_row(work.rows, row);
  const float factor = rescale(peak, row_peak) * inverse;
  round_at(first -= round_columns).each([&](Lanes at) { Backend::store(output, at, weights[at.slot] * factor); });
  OPSBUILD_DO_NOT_UNROLL
  while (first > scores.covered_begin) {
    round_at(first -= round_columns).each([&](Lanes at) {
      Backend::store(output, at, scores.weight_of(scores(at), row_peak) * inverse);
    });
  }

  // The remaining columns become 0, or NaN if the rest of the row is NaN.
  const auto unseen = [&](Lanes at) { Backend::store(output, at, broadcast(0 * inverse)); };
  if constexpr (!Usual) Team{all, 0, scores.covered_begin}.each(unseen);
  std::conditional_t<Usual, looped::Team, Team>{all, scores.covered_end, scores.width}.each(unseen);
}

inline bool is_long(const Softmax& work) {
  return work.rows.count > 0 && work.rows.width > held4::kMemoCapacity;
}

inline void launch_long(const Softmax& work, Stream stream) {
  const Rows& rows = work.rows;
  const bool is_usual =
      work.form() == 0 && rows.width % kLanes == 0 && rows.width <= 1 << 29 && all_aligned(rows.input, rows.output);
  with_element_type(rows.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel = is_usual ? long_softmax_kernel<T, true> : long_softmax_kernel<T, false>;
    // Two rounds are best. With one, too few rows are under way to hide the exchange, and with more they outgrow the
    // L2 cache.
    const int64_t warps = divide_up(rows.width, 2 * kWarpThreads * kLanes * LongRow<T, true>::Team::kVectorsEach);
    int shift = 0;
    if (has_hopper_code(kernel)) {
      while (1 << shift < kMaxClusterBlocks && kMaxWarps / 2 << shift < warps) ++shift;
    }
    const auto block_warps = static_cast<int>(smaller<int64_t>(divide_up(warps, 1 << shift), kMaxWarps));
    launch_clusters(kernel, {rows.count << shift, block_warps * kWarpThreads}, 1 << shift, stream, work, shift);
  });
}

}  // namespace opsbuild::gpu
