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

OPSBUILD_MATH Index table_row(const Broadcast& table, int64_t row) {
  Index found = 0;
  // The loop is unrolled on a GPU, which keeps the runs out of local memory.
  each_below<Broadcast::kMaxRuns>(table.count, [&](int i) {
    const Broadcast::Run& run = table.runs[i];
    found += run.size.remainder(run.period.quotient(static_cast<Index>(row))) * static_cast<Index>(run.stride);
  });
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
  with_element_type(rows.dtype, [&](auto element) { for_each_row<decltype(element)>(work, pieces, executor); });
}
