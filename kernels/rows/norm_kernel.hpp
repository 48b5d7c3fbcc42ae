// Layer norm and RMS norm of one row, or of its sum with a residual. Included once per backend.

// Reads the row that is to be normalised: x, or x + bias + residual if there is a residual. The first pass calls
// first_read(). Later passes give this object to Memo::get(), which calls it for positions that the Memo did not keep.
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

  // Reads a vector, writes it to `sum` if the caller wants that, and keeps it in the Memo without rounding it.
  OPSBUILD_MATH Vec first_read(Lanes at, Memo& memo) const {
    const Vec value = (*this)(at);
    if (sum != nullptr) store(sum, at, value);
    return memo.put(at, value);
  }

  // The last pass reads only from the cache, so the memory bus is free to fetch the next row meanwhile.
  OPSBUILD_MATH void prefetch_next(Lanes at, int64_t width) const {
    prefetch(x + width, at);
    if (residual != nullptr) prefetch(residual + width, at);
  }
};

template <typename T>
OPSBUILD_MATH void compute(const LayerNorm& work, Row<T> row, Team team) {
  const NormInput<T> input(work.rows, work.addends, row);
  const auto width = static_cast<float>(work.rows.width);
  T* const output = output_row(work.rows, row);
  Memo memo(team);

  Sum values;
  Sum squares;
  team.each([&](Lanes at) {
    prefetch(output, at);
    const Vec x = input.first_read(at, memo);
    values.add(x);
    squares.add(x * x);
  });
  const float rough_mean = team.sum(values) / width;
  float mean_error = 0;
  float variance = team.sum(squares) / width - rough_mean * rough_mean;

  // The variance above, mean(x^2) - mean(x)^2, is accurate only if the mean is small compared with the spread, as it is
  // in most models. For other rows a second pass sums the squared deviations from the rough mean. It also sums the
  // deviations themselves, whose mean is the rounding error of the rough mean. The pass contains reductions, so all
  // teams of a GPU block run it if any of them needs it, and only those that need it use its result.
  const bool is_accurate = 4 * rough_mean * rough_mean <= variance && variance < HUGE_VALF;
  if (team.max_across_teams(is_accurate ? 0 : 1) > 0) {
    values = squares = Sum{};
    team.each([&](Lanes at) {
      const Vec deviation = keep(memo.get(at, input) - rough_mean, at.count, 0);
      values.add(deviation);
      squares.add(deviation * deviation);
    });
    const float mean_deviation = team.sum(values) / width;
    const float mean_square = team.sum(squares) / width;
    if (!is_accurate) {
      mean_error = mean_deviation;
      variance = mean_square - mean_deviation * mean_deviation;
    }
  }
  const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + work.eps);
  const float offset = -mean_error * scale;

  team.each([&](Lanes at) {
    input.prefetch_next(at, work.rows.width);
    const Vec normal = (memo.get(at, input) - rough_mean) * scale + offset;
    store(output, at,
          normal * load(static_cast<const T*>(work.weight), at) + load(static_cast<const T*>(work.bias), at));
  });
}

template <typename T>
OPSBUILD_MATH void compute(const RmsNorm& work, Row<T> row, Team team) {
  const NormInput<T> input(work.rows, work.addends, row);
  T* const output = output_row(work.rows, row);
  Memo memo(team);

  Sum squares;
  team.each([&](Lanes at) {
    prefetch(output, at);
    const Vec x = input.first_read(at, memo);
    squares.add(x * x);
  });
  const float scale = 1 / sqrtf(team.sum(squares) / static_cast<float>(work.rows.width) + work.eps);

  team.each([&](Lanes at) {
    input.prefetch_next(at, work.rows.width);
    store(output, at, memo.get(at, input) * scale * load(static_cast<const T*>(work.weight), at));
  });
}
