// How kernels loop on the CPU, where a team is one thread. cuda/team.cuh and cuda/launch.cuh offer the same names.
// Included once per instruction set.

#include "kernels/cpu/vec.hpp"

using Executor = Threads;

// A running sum, kept in two stages so that its rounding error does not grow with the length of a long row.
struct Sum {
  Vec earlier{};
  Vec recent{};
  unsigned terms = 0;

  OPSBUILD_MATH void add(Vec x) {
    recent += x;
    if (++terms % 64 == 0) {
      earlier += recent;
      recent = Vec{};
    }
  }
};

// The workers that share the positions [begin, end) of a row or an array.
struct Team {
  int64_t begin;
  int64_t end;

  // Calls body(Lanes) on each vector's worth of positions. The body is inlined twice, so that the main loop knows
  // its vectors to be full.
  template <typename Body>
  __attribute__((flatten)) OPSBUILD_MATH void each(Body body) const {
    int64_t index = begin;
    for (; index + kLanes <= end; index += kLanes) body(Lanes{index, kLanes});
    if (index < end) body(Lanes{index, static_cast<int>(end - index)});
  }

  // The same workers on [0, limit).
  OPSBUILD_MATH Team over(int64_t limit) const { return {0, limit}; }

  // True for exactly one worker.
  OPSBUILD_MATH bool leads() const { return true; }

  // Over all lanes of all workers.
  OPSBUILD_MATH float sum(const Sum& own) const {
    return fold(own.earlier + own.recent, [](float a, float b) { return a + b; });
  }

  OPSBUILD_MATH float max(Vec x) const {
    return fold(x, [](float a, float b) { return a > b ? a : b; });
  }

 private:
  template <typename Combine>
  OPSBUILD_MATH static float fold(Vec x, Combine combine) {
    float quarters[4] = {x[0], x[1], x[2], x[3]};
    for (int lane = 4; lane < kLanes; lane += 4) {
      for (int i = 0; i < 4; ++i) quarters[i] = combine(quarters[i], x[lane + i]);
    }
    return combine(combine(quarters[0], quarters[2]), combine(quarters[1], quarters[3]));
  }
};

#include "kernels/common/pieces_kernel.hpp"

// These two inline everything below them and take their structs by value. Only then can the compiler see that no store
// changes a pointer or a setting, and keep them all in registers.
template <typename Options, typename Item>
__attribute__((flatten)) void compute_chunks(const Options options, const Item item, int64_t begin, int64_t end) {
  for (; begin < end; begin += kChunk) compute(options, item, Team{begin, end - begin < kChunk ? end : begin + kChunk});
}

template <typename T, typename Work>
__attribute__((flatten)) void compute_pieces(const Work work, RowPieces pieces, int64_t first, int64_t last) {
  for (int64_t index = first; index < last; ++index) {
    const RowPiece piece = piece_at(pieces, index);
    compute(work, Row<T>{piece.row}, Team{piece.begin, piece.end});
  }
}

// Calls compute(options, item, team) on each chunk of each item.
template <typename Options, typename Item>
void for_each_chunk(const Options& options, const std::vector<Item>& items, Threads threads) {
  split_evenly(items, threads, kElementsPerThread,
               [&](const Item& item, int64_t begin, int64_t end) { compute_chunks(options, item, begin, end); });
}

// Calls compute(work, row, team) on each row, or on each piece of each row.
template <typename T, typename Work>
void for_each_row(const Work& work, RowPieces pieces, Threads threads) {
  parallel_for(threads, pieces.count, divide_up(kElementsPerThread, pieces.width),
               [&](int64_t first, int64_t last) { compute_pieces<T>(work, pieces, first, last); });
}
