// Includes all row kernels, and defines the schedule() that picks their element type and divides their rows. Each
// kernel is an overload of compute(work, row, team). Included once per backend.

template <typename T>
OPSBUILD_MATH const T* input_row(const Rows& rows, Row<T> row) {
  return static_cast<const T*>(rows.input) + row.index * rows.width;
}

template <typename T>
OPSBUILD_MATH T* output_row(const Rows& rows, Row<T> row) {
  return static_cast<T*>(rows.output) + row.index * rows.width;
}

template <typename T>
OPSBUILD_MATH T* row_or_null(T* matrix, int64_t index, int64_t width) {
  return matrix == nullptr ? nullptr : matrix + index * width;
}

// Returns x + addend[at], or `x` if `addend` is null.
template <typename T>
OPSBUILD_MATH Vec plus(Vec x, const T* addend, Lanes at) {
  return addend == nullptr ? x : x + load(addend, at);
}

OPSBUILD_MATH int64_t table_row(const Broadcast& table, int64_t row) {
  int64_t found = 0;
  // A constant bound lets nvcc unroll the loop, which keeps the runs out of local memory.
  for (int i = 0; i < Broadcast::kMaxRuns; ++i) {
    if (i < table.count) found += row / table.runs[i].period % table.runs[i].size * table.runs[i].stride;
  }
  return found;
}

#include "kernels/rows/activation_kernel.hpp"
#include "kernels/rows/norm_kernel.hpp"
#include "kernels/rows/quantize_kernel.hpp"
#include "kernels/rows/rotary_kernel.hpp"
#include "kernels/rows/softmax_kernel.hpp"

template <typename Work>
void schedule(const Work& work, Executor executor) {
  const Rows& rows = work.rows;
  if (rows.count == 0 || rows.width == 0) return;
  const RowPieces pieces =
      Work::kNeedsWholeRow ? whole_rows(rows.count, rows.width) : chunks_of_rows(rows.count, rows.width);
  switch (rows.dtype) {
    case DType::kFloat32:
      return for_each_row<float>(work, pieces, executor);
    case DType::kFloat16:
      return for_each_row<Float16>(work, pieces, executor);
    case DType::kBFloat16:
      return for_each_row<BFloat16>(work, pieces, executor);
  }
}
