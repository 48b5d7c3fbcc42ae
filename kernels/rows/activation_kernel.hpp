// Bias and activation on a piece of a row. Included once per backend.

// x * (1 + tanh(z)) / 2 equals x / (1 + e^(-2z)), which does not cancel for negative x.
OPSBUILD_MATH Vec tanh_gelu(Vec x) {
  constexpr float kLinear = -2 * 0.7978845608F;  // sqrt(2 / pi)
  constexpr float kCubic = kLinear * 0.044715F;
  return x / (exp(x * (x * x * kCubic + kLinear)) + 1.0F);
}

template <typename T>
OPSBUILD_MATH void compute(const BiasGelu& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);
  T* const output = output_row(work.rows, row);
  team.each(
      [&](Lanes at) { store(output, at, tanh_gelu(load(input, at) + load(static_cast<const T*>(work.bias), at))); });
}
