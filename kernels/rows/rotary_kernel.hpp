// Rotary position embedding of one row. Included once per backend.

template <typename T>
OPSBUILD_MATH void compute(const Rotary& work, Row<T> row, Team team) {
  const auto turned = static_cast<Index>(work.rotary_width);
  const int64_t table_start = int64_t{table_row(work.table, row.index)} * turned;
  const T* const cos = static_cast<const T*>(work.cos) + table_start;
  const T* const sin = static_cast<const T*>(work.sin) + table_start;
  const T* const input = input_row(work.rows, row);
  T* const output = output_row(work.rows, row);

  team.within(turned, static_cast<Index>(work.rows.width)).each([&](Lanes at) { store(output, at, load(input, at)); });
  if (work.interleaved) {
    team.over(turned).each([&](Lanes at) {
      const Vec x = load(input, at);
      store(output, at, x * load(cos, at) + rotate_pairs(x) * load(sin, at));
    });
  } else {
    const Index half = turned / 2;
    team.over(half).each([&](Lanes low) {
      const Lanes high{low.index + half, low.count};
      const Vec first = load(input, low);
      const Vec second = load(input, high);
      // No store comes before the last load, so a GPU thread waits for the memory only once.
      const Vec new_first = first * load(cos, low) - second * load(sin, low);
      const Vec new_second = second * load(cos, high) + first * load(sin, high);
      store(output, low, new_first);
      store(output, high, new_second);
    });
  }
}
