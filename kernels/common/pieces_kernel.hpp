// Divides the rows of a matrix into numbered pieces, so that a CPU thread or a GPU team can find its work from one
// index. Each backend includes this file once, in its own namespace.

// The index of a row. T is the type of its elements, which lets compute() deduce that type from its arguments.
template <typename T>
struct Row {
  int64_t index;
};

// How for_each_row() divides a matrix. Make one with whole_rows() or chunks_of_rows(). Pieces are numbered row by row.
struct RowPieces {
  int64_t count;    // the number of pieces in all rows together
  int64_t per_row;  // 1 for work that needs a whole row at once
  int64_t width;    // the columns in a piece; the last piece of a row may have fewer
  int64_t row_width;
  int64_t depth;  // elements read for each column; the CPU uses it to judge how many threads are worth waking
};

// The columns [begin, end) of one row.
struct RowPiece {
  int64_t row;
  int64_t begin;
  int64_t end;
};

// Makes each row one piece, for kernels that reduce over a row or use a Memo.
inline RowPieces whole_rows(int64_t rows, int64_t width, int64_t depth = 1) {
  return {rows, 1, width, width, depth};
}

// Cuts each row into pieces of at most kChunk columns, so that an elementwise kernel can spread a few long rows over
// many threads.
inline RowPieces chunks_of_rows(int64_t rows, int64_t width) {
  const int64_t per_row = divide_up(width, kChunk);
  return {rows * per_row, per_row, width < kChunk ? width : kChunk, width, 1};
}

// Stands in for std::min, which device code cannot call.
OPSBUILD_MATH int64_t min_int64(int64_t a, int64_t b) {
  return a < b ? a : b;
}

OPSBUILD_MATH RowPiece piece_at(RowPieces pieces, int64_t index) {
  if (pieces.per_row == 1) return {index, 0, pieces.row_width};
  const int64_t begin = index % pieces.per_row * pieces.width;
  return {index / pieces.per_row, begin, min_int64(begin + pieces.width, pieces.row_width)};
}
