// Scaled and optionally causal softmax of one row. Included once per backend.

template <typename T>
OPSBUILD_MATH void compute(const Softmax& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);
  const int64_t visible = work.rows.width - (work.queries - 1 - row.index % work.queries);

  // Only the sign of the scale is applied before the maximum is subtracted. That is exact, so the largest exponent
  // is 0 whether or not the compiler fuses the multiplication, and large scores lose no digits.
  const float sign = work.scale < 0 ? -1.0F : 1.0F;
  const float magnitude = work.scale * sign;
  Vec highest = broadcast(-HUGE_VALF);
  team.over(visible).each(
      [&](Lanes at) { highest = max(keep(load(input, at) * sign, at.count, -HUGE_VALF), highest); });
  const float peak = team.max(highest);

  Sum total;
  team.over(visible).each(
      [&](Lanes at) { total.add(keep(exp((load(input, at) * sign - peak) * magnitude), at.count, 0)); });
  const float scale = 1 / team.sum(total);

  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) {
    Vec weight{};
    if (at.index < visible) weight = keep(exp((load(input, at) * sign - peak) * magnitude), visible - at.index, 0);
    store(output, at, weight * scale);
  });
}
