// Layer norm and RMS norm of one row, or of its sum with a residual. Included once per backend.

// The values that are normalised.
template <typename T>
struct NormInput {
  const T* x;
  const T* residual;
  const T* bias;
  T* sum;

  OPSBUILD_MATH NormInput(const Rows& rows, const Addends& addends, Row<T> row)
      : x(input_row(rows, row)),
        residual(row_or_null(static_cast<const T*>(addends.residual), row.index, rows.width)),
        bias(static_cast<const T*>(addends.bias)),
        sum(row_or_null(static_cast<T*>(addends.sum), row.index, rows.width)) {}

  OPSBUILD_MATH Vec operator()(Lanes at) const {
    return residual == nullptr ? load(x, at) : plus(load(x, at), bias, at) + load(residual, at);
  }

  // The first pass: writes the sum if it is wanted, and remembers it unrounded.
  OPSBUILD_MATH Vec first_read(Lanes at, Memo& memo) const {
    const Vec value = (*this)(at);
    if (sum != nullptr) store(sum, at, value);
    return memo.put(at, value);
  }
};

template <typename T>
OPSBUILD_MATH void compute(const LayerNorm& work, Row<T> row, Team team) {
  const NormInput<T> input(work.rows, work.addends, row);
  const auto width = static_cast<float>(work.rows.width);
  Memo memo(team);

  Sum total;
  team.each([&](Lanes at) { total.add(input.first_read(at, memo)); });
  const float rough_mean = team.sum(total) / width;

  // The deviations' own mean is the rounding error of the first, which matters when the mean dwarfs the spread.
  Sum deviations;
  Sum squares;
  team.each([&](Lanes at) {
    const Vec deviation = keep(memo.get(at, input) - rough_mean, at.count, 0);
    deviations.add(deviation);
    squares.add(deviation * deviation);
  });
  const float mean_error = team.sum(deviations) / width;
  const float variance = team.sum(squares) / width - mean_error * mean_error;
  const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + work.eps);

  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) {
    const Vec normal = (memo.get(at, input) - rough_mean - mean_error) * scale;
    store(output, at,
          normal * load(static_cast<const T*>(work.weight), at) + load(static_cast<const T*>(work.bias), at));
  });
}

template <typename T>
OPSBUILD_MATH void compute(const RmsNorm& work, Row<T> row, Team team) {
  const NormInput<T> input(work.rows, work.addends, row);
  Memo memo(team);

  Sum squares;
  team.each([&](Lanes at) {
    const Vec x = input.first_read(at, memo);
    squares.add(x * x);
  });
  const float scale = 1 / sqrtf(team.sum(squares) / static_cast<float>(work.rows.width) + work.eps);

  T* const output = output_row(work.rows, row);
  team.each(
      [&](Lanes at) { store(output, at, memo.get(at, input) * scale * load(static_cast<const T*>(work.weight), at)); });
}
