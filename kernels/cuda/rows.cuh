// The GPU's for_each_row(), and the choice of a launch's shape from the width of its rows.
#pragma once

#include "kernels/common/pieces.hpp"
#include "kernels/cuda/general.cuh"
#include "kernels/cuda/launch.cuh"

namespace opsbuild::gpu {

// How a block's threads are divided into teams, each of which takes one piece of a row.
struct Teams {
  int size;
  int in_block;
  int shift;  // a thread's number, shifted right by this, is the number of its team in the block
  // The pieces may be cut into equal stripes, from which neighbouring teams take theirs in turn.
  Divisor stripes{};
  int stripe_pieces = 0;

  // Gives a piece at least `threads`. Short rows share a warp, and a row that needs several warps gets its own block.
  static Teams of_at_least(int64_t threads) {
    constexpr int kSharedBlockThreads = 128;
    if (threads > kWarpThreads) return {static_cast<int>(divide_up(threads, kWarpThreads)) * kWarpThreads, 1, 10};
    int shift = 0;
    while (1 << shift < threads) ++shift;
    return {1 << shift, kSharedBlockThreads >> shift, shift};
  }

  Grid grid(const RowPieces& pieces) const { return {divide_up(pieces.count, in_block), size * in_block}; }
};

// Calls compute() on the piece of the calling thread's team. A team past the last piece gets an empty range instead of
// returning, because it must take part in its warp's reductions.
template <typename Team, typename T, typename Work>
OPSBUILD_MATH void compute_own_piece(const Work& work, const RowPieces& pieces, Teams teams) {
  using Index = decltype(Team::begin);
  const int own = static_cast<int>(threadIdx.x >> teams.shift);
  const Index index = static_cast<Index>(blockIdx.x) * teams.in_block + own;
  const bool is_idle = index >= static_cast<Index>(pieces.count);
  const Index number = teams.stripes.remainder(index) * teams.stripe_pieces + teams.stripes.quotient(index);
  const RowPiece<Index> piece = piece_at<Index>(pieces, is_idle ? 0 : number);
  const Workers workers{teams.size, static_cast<int>(threadIdx.x) - (own << teams.shift)};
  compute(work, Row<T>{static_cast<int64_t>(static_cast<std::make_unsigned_t<Index>>(piece.row))},
          Team{workers, piece.begin, is_idle ? 0 : piece.end});
}

// Without a generous limit, ptxas spills registers in order to fit more threads.
template <typename T, typename Work>
__global__ void OPSBUILD_AT_MOST_REGISTERS(128)
    general_row_kernel(const Work work, const RowPieces pieces, const Teams teams) {
  compute_own_piece<general::Team, T>(work, pieces, teams);
}

// Calls compute(work, row, team) on each piece of each row, with the general backend. Each vector of a piece gets its
// own thread, up to a block of them.
template <typename T, typename Work>
void for_each_row(const Work& work, RowPieces pieces, Stream stream) {
  const Teams teams = Teams::of_at_least(smaller<int64_t>(divide_up(pieces.width, kLanes), general::kBlockThreads));
  launch(general_row_kernel<T, Work>, teams.grid(pieces), stream, work, pieces, teams);
}

}  // namespace opsbuild::gpu
