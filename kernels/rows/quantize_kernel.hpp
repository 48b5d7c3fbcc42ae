// Symmetric quantization of one group, and its inverse. Included once per backend.

template <int CodeBits>
constexpr float kLargestCode = (1 << (CodeBits - 1)) - 1;

// divide_exactly() takes no smaller divisor.
constexpr float kTinyScale = 0x1p-60F;

// Writes the codes of a row whose scale is tiny, 0 or infinite. A tiny scale and its row are enlarged by a power of
// two. The row is also clamped, because a subnormal scale is rounded so coarsely that x / scale can exceed the largest
// code. With a scale of 0 or infinity it is clamped to 0.
template <int CodeBits, typename T>
OPSBUILD_RARE void store_extreme_row(const T* input, uint8_t* codes, float scale, Team team) {
  constexpr float kBoost = 0x1p90F;
  const bool is_usable = scale > 0 && scale < HUGE_VALF;
  const float divisor = is_usable ? scale * kBoost : 1;
  const float limit = is_usable ? divisor * kLargestCode<CodeBits> : 0;
  team.each([&](Lanes at) {
    const Vec x = min(max(load_cached(input, at) * kBoost, broadcast(-limit)), broadcast(limit));
    store_codes<CodeBits>(codes, at, divide_exactly(x, divisor));
  });
}

template <int CodeBits, typename T>
OPSBUILD_MATH void compute(const Quantize<CodeBits>& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);

  Magnitude<T> magnitude{input};
  team.each_briefly([&](Lanes at) { magnitude.add(at); });
  const float scale = team.max(magnitude) / kLargestCode<CodeBits>;
  if (team.is_leader() && team.begin < team.end) work.scales[row.index] = scale;

  uint8_t* const codes = static_cast<uint8_t*>(work.rows.output) + row.index * (work.rows.width * CodeBits / 8);
  if (!(scale > kTinyScale && scale < HUGE_VALF)) return store_extreme_row<CodeBits>(input, codes, scale, team);
  team.each_briefly([&](Lanes at) { store_codes<CodeBits>(codes, at, divide_exactly(magnitude.values(at), scale)); });
}

template <int CodeBits, typename T>
OPSBUILD_MATH void compute(const Dequantize<CodeBits>& work, Row<T> row, Team team) {
  const auto* const codes = static_cast<const uint8_t*>(work.rows.input) + row.index * (work.rows.width * CodeBits / 8);
  const float scale = work.scales[row.index];
  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) { store(output, at, load_codes<CodeBits>(codes, at) * scale); });
}
