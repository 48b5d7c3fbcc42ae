// LAMB, in three passes over all parameters. Included once per backend.
//
//   1. MomentsPass advances the two states, and writes each chunk's sums of squares of the parameter and the update.
//   2. RatioPass adds up a parameter's chunks and writes its trust ratio, the clamped quotient of the two norms.
//   3. UpdatePass computes the update again from the new states, and applies it, scaled by the ratio.
//
// Sums are added in a fixed order, with no atomics, so a step is reproducible.

#include "kernels/optimizer/step_kernel.hpp"

OPSBUILD_MATH Vec lamb_update(const Values& x, const LambOptions& options) {
  return divide_roughly(x.state[0], sqrt(x.state[1] + options.eps_inside) + options.eps_outside) +
         x.param * options.weight_decay;
}

struct MomentsRule : Update<2> {
  static constexpr bool kWritesParam = false;
  LambOptions options;
  Sum param_squares;
  Sum update_squares;

  OPSBUILD_MATH void operator()(Values& x, Lanes at) {
    x.state[0] = moving_average(x.state[0], x.grad, options.first);
    x.state[1] = moving_average(x.state[1], x.grad * x.grad, options.second);
    const Vec update = lamb_update(x, options);
    param_squares.add(x.param * x.param, at);
    update_squares.add(update * update, at);
  }
};

struct UpdateRule : Update<2> {
  static constexpr bool kAdvancesState = false;
  LambOptions options;
  float step_size;

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    x.param = x.param - lamb_update(x, options) * step_size;
  }
};

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const MomentsPass& pass, Team team) {
  MomentsRule rule{{}, settings.options, {}, {}};
  apply(rule, pass, settings.controls, team);
  const TwoSums squares = team.sum(rule.param_squares, rule.update_squares);
  if (team.is_leader()) {
    pass.squares[team.begin / kChunk] = squares.first;
    pass.squares[team.begin / kChunk + pass.chunks] = squares.second;
  }
}

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const RatioPass& pass, Team team) {
  Sum of_param;
  Sum of_update;
  team.over(static_cast<Index>(pass.chunks)).each([&](Lanes at) {
    of_param.add(load(pass.squares, at), at);
    of_update.add(load(pass.squares + pass.chunks, at), at);
  });
  const TwoSums squares = team.sum(of_param, of_update);
  if (!team.is_leader()) return;
  if (pass.totals != nullptr) {
    pass.totals[0] = squares.first;
    pass.totals[1] = squares.second;
  }

  const LambOptions& options = settings.options;
  float ratio = sqrtf(squares.first) / sqrtf(squares.second);
  if (ratio > options.max_coeff) ratio = options.max_coeff;  // comparisons, so that a NaN stays one
  if (ratio < options.min_coeff) ratio = options.min_coeff;
  if (squares.first == 0 || squares.second == 0) ratio = 1;
  if (pass.ratio != nullptr) *pass.ratio = overflowed(settings.controls) ? 0 : ratio;
}

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const UpdatePass& pass, Team team) {
  const LambOptions& options = settings.options;
  const float correction =
      sqrtf(bias_correction(options.second, *pass.step)) / bias_correction(options.first, *pass.step);
  UpdateRule rule{{}, options, learning_rate(settings.controls) * correction * *pass.ratio};
  apply(rule, pass, settings.controls, team);
}

inline void schedule(const LambStep& step, Executor executor) {
  std::vector<MomentsPass> moments;
  std::vector<RatioPass> ratios;
  std::vector<UpdatePass> updates;
  float* scratch = step.scratch;
  for (const Parameter& parameter : step.parameters.list) {
    const int64_t chunks = divide_up(parameter.size, kChunk);
    float* const squares = step.part == LambPart::kWhole ? nullptr : step.squares + 2 * ratios.size();
    float* const ratio = step.part == LambPart::kFirstHalf ? nullptr : step.ratios + ratios.size();
    if (step.part == LambPart::kSecondHalf) {
      ratios.push_back({squares, 1, nullptr, ratio});
    } else {
      moments.push_back({{parameter}, scratch, chunks});
      ratios.push_back({scratch, chunks, squares, ratio});
    }
    if (ratio != nullptr) updates.push_back({{parameter}, ratio});
    scratch += 2 * chunks;
  }
  const Settings<LambOptions> settings{step.options, step.parameters.controls};
  for_each_chunk(settings, moments, executor);
  for_each_chunk(settings, ratios, executor);
  for_each_chunk(settings, updates, executor);
}
