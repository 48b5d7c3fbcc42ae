// Softmax of one row of attention scores, with its masks and position bias. Included once per backend.

// The scores of one row, after scaling, masks and bias.
template <typename T>
struct Scores {
  const Softmax& work;
  const T* input;
  const T* mask;
  float slope;
  Index width;
  Index position;

  // The row attends to the columns [begin, end). The passes cover that range widened to whole vectors, which keeps
  // their accesses aligned, and give the extra columns a score of -infinity.
  Index end;
  Index begin;
  Index covered_begin;
  Index covered_end;

  // Without a mask or slopes, only the sign of the scale is applied before the maximum is subtracted, and its magnitude
  // afterwards. Applying a sign is exact, so the largest exponent is exactly 0 whether or not the compiler fuses the
  // multiplication with the subtraction, and large scores lose no digits.
  bool scales_late;
  float late_scale;
  float early_scale;

  OPSBUILD_MATH Scores(const Softmax& given, Row<T> row)
      : work(given),
        input(input_row(work.rows, row)),
        mask(row_or_null(static_cast<const T*>(work.mask), table_row(work.mask_rows, row.index), work.rows.width)),
        slope(work.slopes == nullptr
                  ? 0
                  : work.slopes[work.heads.remainder(work.queries.quotient(static_cast<Index>(row.index)))]),
        width(static_cast<Index>(work.rows.width)),
        position(width - static_cast<Index>(work.queries.value()) +
                 work.queries.remainder(static_cast<Index>(row.index))),
        end(work.causal ? position + 1 : width),
        begin(work.window > 0 && work.window < end ? end - static_cast<Index>(work.window) : 0),
        covered_begin(begin & -kLanes),
        covered_end(smaller<Index>((end + kLanes - 1) & -kLanes, width)),
        scales_late(work.mask == nullptr && work.slopes == nullptr && work.scale != 0 && fabsf(work.scale) < 1e38F),
        late_scale((scales_late ? fabsf(work.scale) : 1) * kLog2E),
        early_scale(scales_late ? copysignf(1, work.scale) : work.scale) {}

  OPSBUILD_MATH Vec operator()(Lanes at) const { return finished(fetched(at), at); }

  OPSBUILD_MATH Vec fetched(Lanes at) const { return plus(load(input, at) * early_scale, mask, at); }

  OPSBUILD_MATH Vec finished(Vec x, Lanes at) const {
    if (work.slopes != nullptr) x = x - abs(lane_numbers() + static_cast<float>(at.index - position)) * slope;
    return keep(x, work.window > 0 ? begin - at.index : 0, end - at.index, -HUGE_VALF);
  }

  OPSBUILD_MATH Vec weight_of(Vec score, float peak) const { return exp2((score - peak) * late_scale); }
};

template <typename T>
OPSBUILD_MATH void compute(const Softmax& work, Row<T> row, Team team) {
  const Scores<T> scores(work, row);
  const Team covered = team.within(scores.covered_begin, scores.covered_end);

  // Under a causal mask, half of the vectors that a GPU thread holds lie past the end. Once all loads are under way, a
  // branch around those costs less than the arithmetic of ALiBi.
  const auto each_present = [&](auto body) {
    covered.each([&](Lanes at) {
      if (at.slot == 0 || at.count > 0 || work.slopes == nullptr) body(at);
    });
  };

  Memo memo(covered);
  if constexpr (kRowInRegisters) covered.each([&](Lanes at) { memo.put(at, scores.fetched(at)); });
  Vec highest = broadcast(-HUGE_VALF);
  each_present([&](Lanes at) {
    highest = max(memo.put(at, scores.finished(kRowInRegisters ? memo.get(at) : scores.fetched(at), at)), highest);
  });
  const float peak = team.max(highest);

  T* const output = output_row(work.rows, row);
  Sum total;
  each_present([&](Lanes at) {
    prefetch(scores.input + scores.width, at);
    prefetch(output, at);
    total.add(memo.put(at, scores.weight_of(memo.get(at, scores), peak)), at);
  });
  const float inverse = reciprocal(team.sum(total));

  const auto weight = [&](Lanes at) { return scores.weight_of(scores(at), peak); };
  covered.each([&](Lanes at) { store(output, at, memo.get(at, weight) * inverse); });
  // The remaining columns become 0. Multiplying by `inverse` makes them NaN if the rest of the row is NaN, as in torch.
  const auto unseen = [&](Lanes at) { store(output, at, broadcast(0 * inverse)); };
  if (work.window > 0) team.over(scores.covered_begin).each(unseen);
  team.within(scores.covered_end, scores.width).each(unseen);
}
