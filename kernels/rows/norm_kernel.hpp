// Layer norm and RMS norm of one row, or of its sum with a residual. Included once per backend.

// Reads the row that is to be normalised: x, or x + residual + bias if there is a residual. Passes after the first give
// this object to Memo::get(), which calls it for positions that the Memo did not keep.
template <typename T>
struct NormInput {
  const Rows& rows;
  const Addends& addends;
  Row<T> row;

  OPSBUILD_MATH const T* residual() const { return static_cast<const T*>(addends.residual) + row.index * rows.width; }

  OPSBUILD_MATH const T* bias() const { return static_cast<const T*>(addends.bias); }

  OPSBUILD_MATH Vec without_bias(Lanes at) const {
    const Vec x = load(input_row(rows, row), at);
    return addends.residual == nullptr ? x : x + load(residual(), at);
  }

  OPSBUILD_MATH Vec operator()(Lanes at) const { return plus(without_bias(at), bias(), at); }

  // A row with no addends is read again instead. On the CPU a copy of it would push the weights out of the first-level
  // cache.
  OPSBUILD_MATH bool is_kept() const { return kRowInRegisters || addends.residual != nullptr; }

  OPSBUILD_MATH Vec read_again(Lanes at, const Memo& memo) const {
    return is_kept() ? memo.get(at, *this) : (*this)(at);
  }

  // Calls use(x, at) on each vector, keeps it in the Memo without rounding it, and writes it to `sum` if the caller
  // wants that. A row in registers gets each of these steps as a pass of its own, so that no branch stands between its
  // loads.
  template <typename Use>
  OPSBUILD_MATH void first_pass(Team team, Memo& memo, Use use) const {
    const auto write_sum = [&](Lanes at, Vec x) {
      store(static_cast<T*>(addends.sum) + row.index * rows.width, at, x);
    };
    if constexpr (kRowInRegisters) {
      team.each([&](Lanes at) { memo.put(at, without_bias(at)); });
      if (bias() != nullptr) team.each([&](Lanes at) { memo.put(at, memo.get(at) + load_cached(bias(), at)); });
      if (addends.sum != nullptr) team.each([&](Lanes at) { write_sum(at, memo.get(at)); });
      team.each([&](Lanes at) { use(memo.get(at), at); });
    } else {
      team.each_briefly([&](Lanes at) {
        prefetch(output_row(rows, row), at);
        const Vec x = (*this)(at);
        if (is_kept()) memo.put(at, x);
        if (addends.sum != nullptr) write_sum(at, x);
        use(x, at);
      });
    }
  }

  // The last pass reads only from the cache, so the memory bus is free to fetch the next row meanwhile.
  OPSBUILD_MATH Vec last_read(Lanes at, const Memo& memo) const {
    prefetch(input_row(rows, row) + rows.width, at);
    if (addends.residual != nullptr) prefetch(residual() + rows.width, at);
    return read_again(at, memo);
  }
};

template <typename T>
OPSBUILD_MATH void compute(const LayerNorm& work, Row<T> row, Team team) {
  const NormInput<T> input{work.rows, work.addends, row};
  const float per_column = reciprocal(static_cast<float>(work.rows.width));
  T* const output = output_row(work.rows, row);
  Memo memo(team);

  Sum values;
  Sum squares;
  input.first_pass(team, memo, [&](Vec x, Lanes at) {
    values.add(x, at);
    squares.add(x * x, at);
  });
  const TwoSums sums = kRowInRegisters ? TwoSums{team.sum(values), 0} : team.sum(values, squares);
  const float rough_mean = sums.first * per_column;
  float mean_error = 0;
  float variance = sums.second * per_column - rough_mean * rough_mean;

  // The variance above, mean(x^2) - mean(x)^2, is accurate only if the mean is small compared with the spread, as it is
  // in most models. For other rows a second pass sums the squared deviations from the rough mean. It also sums the
  // deviations themselves, whose mean is the rounding error of the rough mean. The pass contains reductions, so all
  // teams of a GPU block run it if any of them needs it, and only those that need it use its result. On a row in
  // registers the pass costs less than asking whether it is needed.
  const bool is_accurate = !kRowInRegisters && 4 * rough_mean * rough_mean <= variance && variance < HUGE_VALF;
  if (kRowInRegisters || team.max_across_teams(is_accurate ? 0 : 1) > 0) {
    values = squares = Sum{};
    team.each([&](Lanes at) {
      const Vec deviation = input.read_again(at, memo) - rough_mean;
      values.add(deviation, at);
      squares.add(deviation * deviation, at);
    });
    const TwoSums centred = team.sum(values, squares);
    if (!is_accurate) {
      mean_error = centred.first * per_column;
      variance = centred.second * per_column - mean_error * mean_error;
    }
  }
  const float scale = reciprocal_root((variance < 0 ? 0 : variance) + work.eps);
  const float offset = -mean_error * scale;

  team.each([&](Lanes at) {
    const Vec normal = (input.last_read(at, memo) - rough_mean) * scale + offset;
    store(output, at,
          normal * load_cached(static_cast<const T*>(work.weight), at) +
              load_cached(static_cast<const T*>(work.bias), at));
  });
}

template <typename T>
OPSBUILD_MATH void compute(const RmsNorm& work, Row<T> row, Team team) {
  const NormInput<T> input{work.rows, work.addends, row};
  T* const output = output_row(work.rows, row);
  Memo memo(team);

  Sum squares;
  input.first_pass(team, memo, [&](Vec x, Lanes at) { squares.add(x * x, at); });
  const float scale = reciprocal_root(team.sum(squares) * reciprocal(static_cast<float>(work.rows.width)) + work.eps);

  team.each([&](Lanes at) {
    store(output, at, input.last_read(at, memo) * scale * load_cached(static_cast<const T*>(work.weight), at));
  });
}
