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
};

struct RowPiece {
  int64_t row;
  int64_t begin;
  int64_t end;
};

inline RowPieces whole_rows(int64_t rows, int64_t width) {
  return {rows, 1, width, width};
}

inline RowPieces chunks_of_rows(int64_t rows, int64_t width) {
  const int64_t per_row = divide_up(width, kChunk);
  return {rows * per_row, per_row, width < kChunk ? width : kChunk, width};
}

OPSBUILD_MATH RowPiece piece_at(RowPieces pieces, int64_t index) {
  if (pieces.per_row == 1) return {index, 0, pieces.row_width};
  const int64_t begin = index % pieces.per_row * pieces.width;
  const int64_t end = begin + pieces.width;
  return {index / pieces.per_row, begin, end < pieces.row_width ? end : pieces.row_width};
}
