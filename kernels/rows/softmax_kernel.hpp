// Softmax of one row of attention scores, with its masks and position bias. Included once per backend.

template <typename T>
OPSBUILD_MATH void compute(const Softmax& work, Row<T> row, Team team) {
  const auto width = static_cast<Index>(work.rows.width);
  const auto own = static_cast<Index>(row.index);
  const T* const input = input_row(work.rows, row);
  const T* const mask = row_or_null(static_cast<const T*>(work.mask), table_row(work.mask_rows, row.index), width);
  const float slope = work.slopes == nullptr ? 0 : work.slopes[work.heads.remainder(work.queries.quotient(own))];

  // The row attends to the columns [begin, end). The passes cover that range widened to whole vectors, which keeps
  // their accesses aligned, and give the extra columns a score of -infinity.
  const Index position = width - static_cast<Index>(work.queries.value()) + work.queries.remainder(own);
  const Index end = work.causal ? position + 1 : width;
  const auto window = static_cast<Index>(work.window);
  const Index begin = window > 0 && window < end ? end - window : 0;
  const Index covered_begin = begin & -kLanes;
  const Index covered_end = smaller<Index>((end + kLanes - 1) & -kLanes, width);
  const Team covered = team.within(covered_begin, covered_end);

  // Without a mask or slopes, only the sign of the scale is applied before the maximum is subtracted, and its magnitude
  // afterwards. Applying a sign is exact, so the largest exponent is exactly 0 whether or not the compiler fuses the
  // multiplication with the subtraction, and large scores lose no digits.
  const bool scales_late =
      work.mask == nullptr && work.slopes == nullptr && work.scale != 0 && fabsf(work.scale) < 1e38F;
  const float late_scale = (scales_late ? fabsf(work.scale) : 1) * kLog2E;
  const float early_scale = scales_late ? copysignf(1, work.scale) : work.scale;
  const auto score = [&](Lanes at) {
    Vec x = plus(load(input, at) * early_scale, mask, at);
    if (work.slopes != nullptr) x = x - abs(lane_numbers() + static_cast<float>(at.index - position)) * slope;
    return keep(x, window > 0 ? begin - at.index : 0, end - at.index, -HUGE_VALF);
  };

  Memo memo(covered);
  Vec highest = broadcast(-HUGE_VALF);
  covered.each([&](Lanes at) { highest = max(memo.put(at, score(at)), highest); });
  const float peak = team.max(highest);

  const auto weight_of = [&](Vec x) { return exp2((x - peak) * late_scale); };
  T* const output = output_row(work.rows, row);
  Sum total;
  covered.each([&](Lanes at) {
    prefetch(input + width, at);
    prefetch(output, at);
    total.add(memo.put(at, weight_of(memo.get(at, score))), at);
  });
  const float inverse = reciprocal(team.sum(total));

  const auto weight = [&](Lanes at) { return weight_of(score(at)); };
  covered.each([&](Lanes at) { store(output, at, memo.get(at, weight) * inverse); });
  // The remaining columns become 0. Multiplying by `inverse` makes them NaN if the rest of the row is NaN, as in torch.
  const auto unseen = [&](Lanes at) { store(output, at, broadcast(0 * inverse)); };
  if (window > 0) team.over(covered_begin).each(unseen);
  team.within(covered_end, width).each(unseen);
}
