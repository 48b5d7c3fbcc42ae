// Numbers the rows of a matrix, or their pieces, so that the CPU and the GPU can share them out by index.
// Included once per backend.

// A row's number, with the type of its elements.
template <typename T>
struct Row {
  int64_t index;
};

struct RowPieces {
  int64_t count;    // in all rows
  int64_t per_row;  // 1 for work that needs a whole row at once
  int64_t width;    // of a piece; the last of a row may be narrower
  int64_t row_width;
  int64_t depth;  // how many elements are read for each position
};

struct RowPiece {
  int64_t row;
  int64_t begin;
  int64_t end;
};

inline RowPieces whole_rows(int64_t rows, int64_t width, int64_t depth = 1) {
  return {rows, 1, width, width, depth};
}

inline RowPieces chunks_of_rows(int64_t rows, int64_t width) {
  const int64_t per_row = divide_up(width, kChunk);
  return {rows * per_row, per_row, width < kChunk ? width : kChunk, width, 1};
}

OPSBUILD_MATH int64_t min_int64(int64_t a, int64_t b) {
  return a < b ? a : b;
}

OPSBUILD_MATH RowPiece piece_at(RowPieces pieces, int64_t index) {
  if (pieces.per_row == 1) return {index, 0, pieces.row_width};
  const int64_t begin = index % pieces.per_row * pieces.width;
  return {index / pieces.per_row, begin, min_int64(begin + pieces.width, pieces.row_width)};
}
