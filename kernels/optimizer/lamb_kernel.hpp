// LAMB, in three passes over all parameters. Included once per backend.
//
//   1. MomentsPass advances the two states, and writes each chunk's sums of squares of the parameter and the update.
//   2. RatioPass adds up a parameter's chunks and writes its trust ratio, the clamped quotient of the two norms.
//   3. UpdatePass computes the update again from the new states, and applies it, scaled by the ratio.
//
// Sums are added in a fixed order, with no atomics, so a step is reproducible.

#include "kernels/optimizer/step_kernel.hpp"

// Points to one parameter's part of LambStep's `scratch` and `ratios`.
struct Norms {
  float* squares;  // [2, chunks]: each chunk's sum of squares of the parameter, then of the update
  int64_t chunks;
  float* ratio;
};

// Each pass gives for_each_chunk() one of these items for each parameter. `size` is the number of positions that it
// cuts into chunks. A RatioPass has a size of 1, so that a single team handles the whole parameter.
struct MomentsPass {
  Parameter parameter;
  Norms norms;
  int64_t size;
};

struct RatioPass {
  Norms norms;
  int64_t size;
};

struct UpdatePass {
  Parameter parameter;
  const float* ratio;
  int64_t size;
};

OPSBUILD_MATH Vec lamb_update(const Values& x, const LambOptions& options) {
  return x.state[0] / (sqrt(x.state[1] + options.eps_inside) + options.eps_outside) + x.param * options.weight_decay;
}

// LAMB's state is always fp32. The last pass must see exactly the state that the first computed, and rounding it to 16
// bits in between would change it.
struct LambRule : Update<2> {
  static constexpr bool kTakes16BitState = false;
};

struct MomentsRule : LambRule {
  static constexpr bool kWritesParam = false;
  LambOptions options;
  Sum param_squares;
  Sum update_squares;

  OPSBUILD_MATH void operator()(Values& x, Lanes at) {
    x.state[0] = moving_average(x.state[0], x.grad, options.first);
    x.state[1] = moving_average(x.state[1], x.grad * x.grad, options.second);
    const Vec update = keep(lamb_update(x, options), at.count, 0);  // with eps = 0, unused lanes hold 0 / 0
    param_squares.add(x.param * x.param);
    update_squares.add(update * update);
  }
};

struct UpdateRule : LambRule {
  static constexpr bool kAdvancesState = false;
  LambOptions options;
  float step_size;

  OPSBUILD_MATH void operator()(Values& x, Lanes /*at*/) const {
    x.param = x.param - lamb_update(x, options) * step_size;
  }
};

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const MomentsPass& pass, Team team) {
  MomentsRule rule{{}, settings.options, {}, {}};
  apply(rule, pass.parameter, settings.scaling, team);
  const float param_squares = team.sum(rule.param_squares);
  const float update_squares = team.sum(rule.update_squares);
  if (team.is_leader()) {
    pass.norms.squares[team.begin / kChunk] = param_squares;
    pass.norms.squares[team.begin / kChunk + pass.norms.chunks] = update_squares;
  }
}

OPSBUILD_MATH float root_of_sum(const float* squares, Team team) {
  Sum total;
  team.each([&](Lanes at) { total.add(load(squares, at)); });
  return sqrtf(team.sum(total));
}

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const RatioPass& pass, Team team) {
  const LambOptions& options = settings.options;
  const Norms& norms = pass.norms;
  const float param_norm = root_of_sum(norms.squares, team.over(norms.chunks));
  const float update_norm = root_of_sum(norms.squares + norms.chunks, team.over(norms.chunks));
  float ratio = param_norm / update_norm;
  if (ratio > options.max_coeff) ratio = options.max_coeff;  // comparisons, so that a NaN stays one
  if (ratio < options.min_coeff) ratio = options.min_coeff;
  if (param_norm == 0 || update_norm == 0) ratio = 1;
  if (team.is_leader()) *norms.ratio = overflowed(settings.scaling) ? 0 : ratio;
}

OPSBUILD_MATH void compute(const Settings<LambOptions>& settings, const UpdatePass& pass, Team team) {
  const LambOptions& options = settings.options;
  const float step = *pass.parameter.step;
  const float correction = sqrtf(bias_correction(options.second, step)) / bias_correction(options.first, step);
  UpdateRule rule{{}, options, options.lr * correction * *pass.ratio};
  apply(rule, pass.parameter, settings.scaling, team);
}

inline void schedule(const LambStep& step, Executor executor) {
  const size_t count = step.parameters.list.size();
  std::vector<MomentsPass> moments(count);
  std::vector<RatioPass> ratios(count);
  std::vector<UpdatePass> updates(count);
  float* scratch = step.scratch;
  for (size_t i = 0; i < count; ++i) {
    const Parameter& parameter = step.parameters.list[i];
    const Norms norms{scratch, divide_up(parameter.size, kChunk), step.ratios + i};
    moments[i] = {parameter, norms, parameter.size};
    ratios[i] = {norms, 1};
    updates[i] = {parameter, norms.ratio, parameter.size};
    scratch += 2 * norms.chunks;
  }
  const Settings<LambOptions> settings{step.options, step.parameters.scaling};
  for_each_chunk(settings, moments, executor);
  for_each_chunk(settings, ratios, executor);
  for_each_chunk(settings, updates, executor);
}
