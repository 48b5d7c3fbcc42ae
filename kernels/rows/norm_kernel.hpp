// Layer norm and RMS norm of one row. Included once per backend.

template <typename T>
OPSBUILD_MATH void compute(const LayerNorm& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);
  const auto width = static_cast<float>(work.rows.width);

  Sum total;
  team.each([&](Lanes at) { total.add(load(input, at)); });
  const float rough_mean = team.sum(total) / width;

  // The deviations' own mean is the rounding error of the first, which matters when the mean dwarfs the spread.
  Sum deviations;
  Sum squares;
  team.each([&](Lanes at) {
    const Vec deviation = keep(load(input, at) - rough_mean, at.count, 0);
    deviations.add(deviation);
    squares.add(deviation * deviation);
  });
  const float mean_error = team.sum(deviations) / width;
  const float variance = team.sum(squares) / width - mean_error * mean_error;
  const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + work.eps);

  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) {
    const Vec normal = (load(input, at) - rough_mean - mean_error) * scale;
    store(output, at,
          normal * load(static_cast<const T*>(work.weight), at) + load(static_cast<const T*>(work.bias), at));
  });
}

template <typename T>
OPSBUILD_MATH void compute(const RmsNorm& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);

  Sum squares;
  team.each([&](Lanes at) {
    const Vec x = load(input, at);
    squares.add(x * x);
  });
  const float scale = 1 / sqrtf(team.sum(squares) / static_cast<float>(work.rows.width) + work.eps);

  T* const output = output_row(work.rows, row);
  team.each(
      [&](Lanes at) { store(output, at, load(input, at) * scale * load(static_cast<const T*>(work.weight), at)); });
}
