// The loop that all optimizers share. It loads a parameter with its gradient and states, applies a rule, and stores the
// results. Included once per backend.
//
// A rule is a struct that derives from `Update` and holds an optimizer's formula in operator()(Values&, Lanes). Each
// worker makes its own rule for each chunk. apply() calls it once for each vector, and never if the loss scaler found
// an overflow. The rule changes the values in place, and need not know about dtypes, loss scaling or 16-bit copies.

// One vector of a parameter, of its unscaled gradient and of its states, all in fp32. Unused lanes are 0.
struct Values {
  Vec param;
  Vec grad;
  Vec state[kMaxStates];
};

// The base of every rule. Its constants tell apply() which arrays to load and store. A rule that is one of several
// passes, as in LAMB, overrides some of them.
template <int StateCount>
struct Update {
  static constexpr int kStates = StateCount;
  static constexpr bool kAdvancesState = true;  // reads the gradient and writes the state
  static constexpr bool kWritesParam = true;
  static constexpr bool kTakes16BitState = true;
};

// What all parameters of a step have in common.
template <typename Options>
struct Settings {
  Options options;
  Scaling scaling;
};

OPSBUILD_MATH bool overflowed(Scaling scaling) {
  return scaling.found_inf != nullptr && *scaling.found_inf != 0;
}

OPSBUILD_MATH Vec moving_average(Vec average, Vec sample, Decay decay) {
  return average * decay.beta + sample * decay.one_minus_beta;
}

// Returns 1 - beta^step. Using expm1f avoids the cancellation when beta^step is close to 1.
OPSBUILD_MATH float bias_correction(Decay decay, float step) {
  return -expm1f(decay.log_beta * step);
}

// How many elements ahead the loop prefetches. A CPU's hardware prefetcher stops at the end of each page, and with a
// long formula too few loads are in flight for it to keep up.
constexpr int64_t kPrefetchDistance = 256;

template <typename T, typename State, typename Rule>
OPSBUILD_MATH void apply_as(Rule& rule, const Parameter& parameter, float unscale, Team team) {
  T* const param = static_cast<T*>(parameter.value);
  const T* const grad = static_cast<const T*>(parameter.grad);
  State* const first = static_cast<State*>(parameter.state[0]);
  State* const second = static_cast<State*>(parameter.state[1]);
  team.each([&](Lanes at) {
    const Lanes ahead{at.index + kPrefetchDistance, at.count};
    prefetch(param, ahead);
    if constexpr (Rule::kAdvancesState) prefetch(grad, ahead);
    if constexpr (Rule::kStates > 0) prefetch(first, ahead);
    if constexpr (Rule::kStates > 1) prefetch(second, ahead);

    Values values{};
    values.param = load(param, at);
    if constexpr (Rule::kAdvancesState) values.grad = load(grad, at) * unscale;
    if constexpr (Rule::kStates > 0) values.state[0] = load(first, at);
    if constexpr (Rule::kStates > 1) values.state[1] = load(second, at);

    rule(values, at);

    if constexpr (Rule::kAdvancesState && Rule::kStates > 0) store(first, at, values.state[0]);
    if constexpr (Rule::kAdvancesState && Rule::kStates > 1) store(second, at, values.state[1]);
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

template <typename T, typename Rule>
OPSBUILD_MATH void apply_to_16_bits(Rule& rule, const Parameter& parameter, float unscale, Team team) {
  if constexpr (Rule::kTakes16BitState) {
    if (parameter.state_dtype != DType::kFloat32) return apply_as<T, T>(rule, parameter, unscale, team);
  }
  apply_as<T, float>(rule, parameter, unscale, team);
}

// Runs `rule` on the team's part of a parameter. The dtype is chosen here, for each chunk, so that one launch can
// process parameters of different dtypes.
template <typename Rule>
OPSBUILD_MATH void apply(Rule& rule, const Parameter& parameter, Scaling scaling, Team team) {
  if (overflowed(scaling)) return;
  const float unscale = scaling.grad_scale == nullptr ? 1 : 1 / *scaling.grad_scale;
  switch (parameter.dtype) {
    case DType::kFloat32:
      return apply_as<float, float>(rule, parameter, unscale, team);
    case DType::kFloat16:
      return apply_to_16_bits<Float16>(rule, parameter, unscale, team);
    case DType::kBFloat16:
      return apply_to_16_bits<BFloat16>(rule, parameter, unscale, team);
  }
}

// Each elementwise optimizer specialises this, with a constructor from its options and the step's number.
template <typename Options>
struct ElementwiseRule;

template <typename Options>
OPSBUILD_MATH void compute(const Settings<Options>& settings, const Parameter& parameter, Team team) {
  ElementwiseRule<Options> rule(settings.options, parameter.step == nullptr ? 1 : *parameter.step);
  apply(rule, parameter, settings.scaling, team);
}

template <typename Options>
void schedule(const ElementwiseStep<Options>& step, Executor executor) {
  for_each_chunk(Settings<Options>{step.options, step.parameters.scaling}, step.parameters.list, executor);
}
