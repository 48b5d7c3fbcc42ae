// The loop that all optimizers share. It loads a parameter with its gradient and states, applies a rule, and stores the
// results. Included once per backend.
//
// A rule is a struct that derives from `Update` and holds an optimizer's formula in operator()(Values&, Lanes). Each
// worker makes its own rule for each chunk. apply() calls it once for each vector, and never if the loss scaler found
// an overflow. The rule changes the values in place, and need not know about dtypes, loss scaling, rounding or copies.

// One vector of a parameter, of its unscaled gradient and of its states, all in fp32. Unused lanes are 0.
struct Values {
  Vec param;
  Vec grad;
  Vec state[kMaxStates];
};

// The base of every rule. Its constants tell apply() which arrays to load and store. A rule that is one of several
// passes, as in LAMB, overrides some of them. A third state is optional, and is used if the parameter has one.
template <int StateCount>
struct Update {
  static constexpr int kStates = StateCount;
  static constexpr bool kAdvancesState = true;  // reads the gradient and writes the state
  static constexpr bool kWritesParam = true;
};

OPSBUILD_MATH bool overflowed(const Controls& controls) {
  return controls.found_inf != nullptr && *controls.found_inf != 0;
}

OPSBUILD_MATH float learning_rate(const Controls& controls) {
  return controls.lr_on_device != nullptr ? *controls.lr_on_device : controls.lr;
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
constexpr Index kPrefetchDistance = 256;

// For a parameter of a usual form `dtype` is a constant, and only one branch of these two is compiled.
OPSBUILD_MATH Vec load_as(DType dtype, const void* array, Lanes at) {
  const auto from = [&](const auto* elements) {
    prefetch(elements, Lanes{at.index + kPrefetchDistance, at.count});
    return load(elements, at);
  };
  if (dtype == DType::kFloat32) return from(static_cast<const float*>(array));
  if (dtype == DType::kFloat16) return from(static_cast<const Float16*>(array));
  return from(static_cast<const BFloat16*>(array));
}

OPSBUILD_MATH void store_as(DType dtype, void* array, Lanes at, Vec x) {
  if (dtype == DType::kFloat32) return store(static_cast<float*>(array), at, x);
  if (dtype == DType::kFloat16) return store(static_cast<Float16*>(array), at, x);
  store(static_cast<BFloat16*>(array), at, x);
}

// Returns the counter from which the parameter's first element takes its noise in this step. It depends on nothing but
// `noise_start` and the step's number, so replicas round alike, and a run that is resumed goes on as it would have.
OPSBUILD_MATH uint32_t first_counter(const Parameter& parameter) {
  auto of_step = static_cast<uint32_t>(static_cast<int64_t>(*parameter.step));
  OPSBUILD_SCRAMBLE(of_step);
  return of_step + parameter.noise_start;
}

// Runs `rule` on the team's part of a parameter.
template <typename Rule>
OPSBUILD_MATH void apply(Rule& rule, const Parameter& parameter, const Controls& controls, Team team) {
  if (overflowed(controls)) return;
  const float sign = controls.maximize ? -1 : 1;
  const float unscale = controls.grad_scale == nullptr ? sign : sign / *controls.grad_scale;
  const Mix mix = parameter.mix;
  const bool is_stochastic = Rule::kWritesParam && controls.rounds_stochastically && mix.value == DType::kBFloat16;
  const uint32_t counter = is_stochastic ? first_counter(parameter) : 0;
  const auto each_state = [&](auto body) {
    unrolled<Rule::kStates>([&](int k) {
      if (k < 2 || parameter.state[k] != nullptr) body(k);
    });
  };

  const auto advance = [&](Lanes at) {
    Values values{};
    values.param = load_as(mix.value, parameter.value, at);
    if constexpr (Rule::kAdvancesState) values.grad = load_as(mix.grad, parameter.grad, at) * unscale;
    each_state([&](int k) { values.state[k] = load_as(mix.state, parameter.state[k], at); });

    rule(values, at);

    if constexpr (Rule::kAdvancesState)
      each_state([&](int k) { store_as(mix.state, parameter.state[k], at, values.state[k]); });
    return values.param;
  };
  team.each_staged(advance, [&](Lanes at, Vec param) {
    if constexpr (Rule::kWritesParam) {
      if (is_stochastic) param = round_stochastically(param, counter + static_cast<uint32_t>(at.index));
      store_as(mix.value, parameter.value, at, param);
      if (parameter.copy != nullptr) store_as(parameter.copy_dtype, parameter.copy, at, param);
    }
  });
}

// Each elementwise optimizer specialises this, with a constructor from its options, the learning rate and a Parameter.
template <typename Options>
struct ElementwiseRule;

template <typename Options>
OPSBUILD_MATH void compute(const Settings<Options>& settings, const Parameter& parameter, Team team) {
  ElementwiseRule<Options> rule(settings.options, learning_rate(settings.controls), parameter);
  apply(rule, parameter, settings.controls, team);
}

template <typename Options>
void schedule(const ElementwiseStep<Options>& step, Executor executor) {
  for_each_chunk(Settings<Options>{step.options, step.parameters.controls}, step.parameters.list, executor);
}
