// The one loop that all optimizers share. A rule is a struct with the constants of `Update`, below, and an
// operator()(Values&, Lanes) that holds its formula. Included once per backend.

struct Values {
  Vec param;
  Vec grad;
  Vec state[kMostStates];
};

// What an ordinary rule reads and writes. A rule that is one pass of several overrides some of these.
template <int StateCount>
struct Update {
  static constexpr int kStates = StateCount;
  static constexpr bool kAdvancesState = true;  // reads the gradient and writes the state
  static constexpr bool kWritesParam = true;
};

OPSBUILD_MATH Vec moving_average(Vec average, Vec sample, Decay decay) {
  return average * decay.beta + sample * decay.one_minus_beta;
}

// 1 - beta^step, without the cancellation.
OPSBUILD_MATH float bias_correction(Decay decay, float step) {
  return -expm1f(decay.log_beta * step);
}

template <typename T, typename Rule>
OPSBUILD_MATH void apply_as(Rule& rule, const Parameter& parameter, Team team) {
  T* const param = static_cast<T*>(parameter.value);
  team.each([&](Lanes at) {
    Values values{};
    values.param = load(param, at);
    if constexpr (Rule::kAdvancesState) values.grad = load(static_cast<const T*>(parameter.grad), at);
    if constexpr (Rule::kStates > 0) values.state[0] = load(parameter.state[0], at);
    if constexpr (Rule::kStates > 1) values.state[1] = load(parameter.state[1], at);

    rule(values, at);

    if constexpr (Rule::kAdvancesState && Rule::kStates > 0) store(parameter.state[0], at, values.state[0]);
    if constexpr (Rule::kAdvancesState && Rule::kStates > 1) store(parameter.state[1], at, values.state[1]);
    if constexpr (Rule::kWritesParam) store(param, at, values.param);
    if constexpr (Rule::kWritesParam && std::is_same_v<T, float>) {
      if (parameter.copy == nullptr) return;
      if (parameter.copy_dtype == DType::kFloat16) {
        store(static_cast<Float16*>(parameter.copy), at, values.param);
      } else {
        store(static_cast<BFloat16*>(parameter.copy), at, values.param);
      }
    }
  });
}

// Runs `rule` on the team's part of a parameter. The dtype is looked at here, so one launch can mix dtypes.
template <typename Rule>
OPSBUILD_MATH void apply(Rule& rule, const Parameter& parameter, Team team) {
  switch (parameter.dtype) {
    case DType::kFloat32:
      return apply_as<float>(rule, parameter, team);
    case DType::kFloat16:
      return apply_as<Float16>(rule, parameter, team);
    case DType::kBFloat16:
      return apply_as<BFloat16>(rule, parameter, team);
  }
}

// Each elementwise optimizer specialises this, with a constructor from its options and the step's number.
template <typename Options>
struct ElementwiseRule;

template <typename Options>
OPSBUILD_MATH void compute(const Options& options, const Parameter& parameter, Team team) {
  ElementwiseRule<Options> rule(options, *parameter.step);
  apply(rule, parameter, team);
}

template <typename Options>
void schedule(const ElementwiseStep<Options>& step, Executor executor) {
  for_each_chunk(step.options, step.parameters, executor);
}
