// Symmetric quantization of one group, and its inverse. Included once per backend.

template <int CodeBits, typename T>
OPSBUILD_MATH void compute(const Quantize<CodeBits>& work, Row<T> row, Team team) {
  constexpr float kLargestCode = (1 << (CodeBits - 1)) - 1;
  const T* const input = input_row(work.rows, row);

  // NaN is counted as infinity, because team.max() does not accept NaN.
  Vec highest{};
  team.each([&](Lanes at) {
    const Vec size = abs(load(input, at));
    highest = max(where(size < HUGE_VALF, size, broadcast(HUGE_VALF)), highest);
  });
  const float scale = team.max(highest) / kLargestCode;
  if (team.is_leader() && team.begin < team.end) work.scales[row.index] = scale;

  // The quotient is clamped below, because a subnormal scale is rounded so coarsely that x / scale can exceed the
  // largest code.
  const bool usable = scale > 0 && scale < HUGE_VALF;
  uint8_t* const codes = static_cast<uint8_t*>(work.rows.output) + row.index * (work.rows.width * CodeBits / 8);
  team.each([&](Lanes at) {
    const Vec quotient = usable ? load(input, at) / scale : Vec{};
    store_codes<CodeBits>(codes, at, min(max(quotient, broadcast(-kLargestCode)), broadcast(kLargestCode)));
  });
}

template <int CodeBits, typename T>
OPSBUILD_MATH void compute(const Dequantize<CodeBits>& work, Row<T> row, Team team) {
  const auto* const codes = static_cast<const uint8_t*>(work.rows.input) + row.index * (work.rows.width * CodeBits / 8);
  const float scale = work.scales[row.index];
  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) { store(output, at, load_codes<CodeBits>(codes, at) * scale); });
}
