// The elementwise kernels, on a piece of a row: biases, activations, gates and residuals. Included once per backend.

// x * (1 + tanh(z)) / 2 equals x / (1 + e^(-2z)), which does not cancel for negative x.
OPSBUILD_MATH Vec tanh_gelu(Vec x) {
  constexpr float kLinear = -2 * kLog2E * 0.7978845608F;  // sqrt(2 / pi)
  constexpr float kCubic = kLinear * 0.044715F;
  return divide_roughly(x, exp2(x * (x * x * kCubic + kLinear)) + 1.0F);
}

// x * P(N < x) for a standard normal N. The tail P(N > |x|) is e^(-x^2 / 2) times a polynomial in 1 / (1 + 0.35 |x|),
// a minimax fit on [0, 13.5] whose relative error is below 1.5e-7 * (1 + x^2 / 2), as that of the exponential is.
OPSBUILD_MATH Vec erf_gelu(Vec x) {
  const Vec t = divide_roughly(broadcast(1), abs(x) * 0.35F + 1.0F);
  const Vec high = ((t * 0.0458312336F - 0.189126338F) * t + 0.218311461F) * t + 0.00332101775F;
  const Vec bell = exp2(x * x * (-kLog2E / 2));
  const Vec tail = (((high * t + 0.145427764F) * t + 0.136426584F) * t + 0.139808347F) * t * bell;
  return x * where(x < 0.0F, tail, 1.0F - tail);
}

template <Activation Kind>
OPSBUILD_MATH Vec activate(Vec x) {
  if constexpr (Kind == Activation::kRelu) x = where(x < 0.0F, Vec{}, x);  // keeps NaN
  if constexpr (Kind == Activation::kTanhGelu) x = tanh_gelu(x);
  if constexpr (Kind == Activation::kErfGelu) x = erf_gelu(x);
  if constexpr (Kind == Activation::kSilu) x = divide_roughly(x, exp2(x * -kLog2E) + 1.0F);
  return x;
}

template <Activation Kind, typename T>
OPSBUILD_MATH void compute(const Biased<Kind>& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);
  const T* const bias = static_cast<const T*>(work.bias);
  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) { store(output, at, activate<Kind>(load(input, at) + load(bias, at))); });
}

template <Activation Kind, typename T>
OPSBUILD_MATH void compute(const Gated<Kind>& work, Row<T> row, Team team) {
  const T* const input = static_cast<const T*>(work.rows.input) + 2 * row.index * work.rows.width;
  const T* const bias = static_cast<const T*>(work.bias);
  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) {
    const Lanes gate{at.index + static_cast<Index>(work.rows.width), at.count};
    store(output, at, plus(load(input, at), bias, at) * activate<Kind>(plus(load(input, gate), bias, gate)));
  });
}

template <typename T>
OPSBUILD_MATH void compute(const ResidualAdd& work, Row<T> row, Team team) {
  const T* const input = input_row(work.rows, row);
  const T* const residual = static_cast<const T*>(work.residual) + row.index * work.rows.width;
  const T* const branch = row_or_null(static_cast<const T*>(work.branch), row.index, work.rows.width);
  const T* const bias = static_cast<const T*>(work.bias);
  T* const output = output_row(work.rows, row);
  team.each([&](Lanes at) {
    store(output, at, load(input, at) + plus(plus(load(residual, at), branch, at), bias, at) * work.scale);
  });
}
