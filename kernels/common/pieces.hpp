// Divides the rows of a matrix into numbered pieces, so that a CPU thread or a GPU team can find its work from one
// index.
#pragma once

#include "kernels/common/divisor.hpp"

namespace opsbuild {

// The index of a row. T is the type of its elements, which lets compute() deduce that type from its arguments.
template <typename T>
struct Row {
  int64_t index;
};

// How for_each_row() divides a matrix. Make one with whole_rows() or chunks_of_rows(). Pieces are numbered row by row.
struct RowPieces {
  int64_t count;    // the number of pieces in all rows together
  Divisor per_row;  // 1 for work that needs a whole row at once
  int64_t width;    // the columns in a piece; the last piece of a row may have fewer
  int64_t row_width;
  int64_t depth;  // elements read for each column; the CPU uses it to judge how many threads are worth waking
};

// The columns [begin, end) of one row.
template <typename Index>
struct RowPiece {
  Index row;
  Index begin;
  Index end;
};

// Makes each row one piece, for kernels that reduce over a row or use a Memo.
inline RowPieces whole_rows(int64_t rows, int64_t width, int64_t depth = 1) {
  return {rows, Divisor(), width, width, depth};
}

// Cuts each row into pieces of at most `columns`, so that an elementwise kernel can spread a few long rows over many
// threads.
inline RowPieces chunks_of_rows(int64_t rows, int64_t width, int64_t columns = kChunk) {
  const int64_t per_row = divide_up(width, columns);
  return {rows * per_row, Divisor(per_row), smaller(width, columns), width, 1};
}

template <typename Index>
OPSBUILD_ANYWHERE RowPiece<Index> piece_at(const RowPieces& pieces, Index index) {
  const auto width = static_cast<Index>(pieces.width);
  const Index begin = pieces.per_row.remainder(index) * width;
  return {pieces.per_row.quotient(index), begin, smaller(begin + width, static_cast<Index>(pieces.row_width))};
}

}  // namespace opsbuild
