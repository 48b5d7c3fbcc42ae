// Rotary position embedding of one row, in the rotate-half layout. Included once per backend.

OPSBUILD_MATH int64_t table_row(const Broadcast& table, int64_t row) {
  int64_t found = 0;
  // A constant bound lets nvcc unroll the loop, which keeps the runs out of local memory.
  for (int i = 0; i < Broadcast::kMostRuns; ++i) {
    if (i < table.count) found += row / table.runs[i].period % table.runs[i].size * table.runs[i].stride;
  }
  return found;
}

template <typename T>
OPSBUILD_MATH void compute(const Rotary& work, Row<T> row, Team team) {
  const int64_t half = work.rows.width / 2;
  const int64_t table_start = table_row(work.table, row.index) * work.rows.width;
  const T* const cos = static_cast<const T*>(work.cos) + table_start;
  const T* const sin = static_cast<const T*>(work.sin) + table_start;
  const T* const input = input_row(work.rows, row);
  T* const output = output_row(work.rows, row);

  team.over(half).each([&](Lanes low) {
    const Lanes high{low.index + half, low.count};
    const Vec first = load(input, low);
    const Vec second = load(input, high);
    store(output, low, first * load(cos, low) - second * load(sin, low));
    store(output, high, second * load(cos, high) + first * load(sin, high));
  });
}
