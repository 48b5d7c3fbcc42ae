// The checks on an optimizer step's arguments.
#include "ops/common/group.hpp"

#include "kernels/common/error.hpp"

namespace opsbuild {
namespace {

const float* check_number(const Operand& number) {
  require_float32(number);
  if (number.size != 1) {
    fail("%s has shape %s; it must hold one number", number.label().c_str(), number.shape_text().c_str());
  }
  return reinterpret_cast<const float*>(number.data);
}

const float* check_step(const Operand& step, const GroupOperands& group, const Controls& controls) {
  const float* const number = check_number(step);
  // A step that is skipped after an overflow is not counted, so the number may still be 0.
  if (group.can_read_values && !(*number >= 1) && (controls.found_inf == nullptr || *controls.found_inf == 0)) {
    fail("%s is %g; steps count from 1", step.label().c_str(), *number);
  }
  return number;
}

DType check_state(const Operand& state, const Operand& param, StateDType allowed) {
  if (allowed == StateDType::kFloat32 || param.dtype == DType::kFloat32) require_float32(state);
  if (state.dtype != DType::kFloat32 && state.dtype != param.dtype) {
    fail("%s has dtype %s; it must be Float, or %s as %s is", state.label().c_str(), state.dtype_name, param.dtype_name,
         param.label().c_str());
  }
  require_same_layout(state, param);
  return *state.dtype;
}

DType check_copy(const Operand& copy, const Operand& param) {
  if (param.dtype != DType::kFloat32 || !copy.dtype || copy.dtype == DType::kFloat32) {
    fail("%s has dtype %s and %s has %s; a copy must be Half or BFloat16, of a Float parameter", copy.label().c_str(),
         copy.dtype_name, param.label().c_str(), param.dtype_name);
  }
  require_same_layout(copy, param);
  return *copy.dtype;
}

Parameter check_parameter(const GroupOperands& group, size_t i, const Controls& controls) {
  const Operand& param = group.params.operands[i];
  Parameter parameter{};
  parameter.mix.value = require_floating(param);
  require_dense(param);
  parameter.value = param.data;
  parameter.size = param.size;

  const Operand& grad = group.grads.operands[i];
  if (grad.dtype != DType::kFloat32) require_same_dtype(grad, param);
  parameter.mix.grad = *grad.dtype;
  require_same_layout(grad, param);
  parameter.grad = grad.data;

  for (int k = 0; k < kMaxStates && group.states[k].name != nullptr; ++k) {
    const Operand& state = group.states[k].operands[i];
    parameter.mix.state = check_state(state, param, group.state_dtype);
    require_same_dtype(state, group.states[0].operands[i]);
    parameter.state[k] = state.data;
  }
  if (group.steps.name != nullptr) parameter.step = check_step(group.steps.operands[i], group, controls);

  if (group.noise_starts != nullptr) {
    if (param.dtype == DType::kFloat16)
      fail("%s has dtype Half; stochastic rounding is for BFloat16", param.label().c_str());
    if (parameter.step == nullptr) fail("steps is None; stochastic rounding needs it");
    parameter.noise_start = static_cast<uint32_t>((*group.noise_starts)[i]);
  }

  if (!group.copies.operands.empty()) {
    parameter.copy_dtype = check_copy(group.copies.operands[i], param);
    parameter.copy = group.copies.operands[i].data;
  }
  return parameter;
}

}  // namespace

Parameters check_group(const GroupOperands& group) {
  const size_t count = group.params.operands.size();
  std::vector<const Operand*> all;
  const auto enlist = [&](const OperandList& list) {
    if (list.operands.size() != count) {
      fail("%s has %zu tensors, but params has %zu", list.name, list.operands.size(), count);
    }
    for (const Operand& operand : list.operands) {
      require_same_device(operand, group.params.operands.front());
      all.push_back(&operand);
    }
  };
  enlist(group.params);
  enlist(group.grads);
  for (const OperandList& state : group.states) {
    if (state.name != nullptr) enlist(state);
  }
  if (group.steps.name != nullptr) enlist(group.steps);
  if (!group.copies.operands.empty()) enlist(group.copies);
  const auto enlist_number = [&](const std::optional<Operand>& number) -> const float* {
    if (!number) return nullptr;
    if (count > 0) require_same_device(*number, group.params.operands.front());
    all.push_back(&*number);
    return check_number(*number);
  };

  if (group.noise_starts != nullptr && group.noise_starts->size() != count) {
    fail("noise_starts has %zu numbers, but params has %zu tensors", group.noise_starts->size(), count);
  }

  Parameters parameters{std::vector<Parameter>(count), {}};
  Controls& controls = parameters.controls;
  controls.grad_scale = enlist_number(group.grad_scale);
  controls.found_inf = enlist_number(group.found_inf);
  controls.lr_on_device = enlist_number(group.lr_tensor);
  // It may be negative, since some of torch's schedulers end just below 0.
  controls.lr = require_finite("lr", group.lr_tensor && group.can_read_values ? *controls.lr_on_device : group.lr);
  controls.maximize = group.maximize;
  controls.rounds_stochastically = group.noise_starts != nullptr;
  for (size_t i = 0; i < count; ++i) parameters.list[i] = check_parameter(group, i, controls);
  require_no_overlap(all);
  return parameters;
}

Decay check_decay(const char* name, double beta, bool bias_correction) {
  if (!(beta >= 0 && beta < 1)) fail("%s is %g; it must be at least 0 and below 1", name, beta);
  return decay_of(beta, bias_correction ? BiasCorrection::kOn : BiasCorrection::kOff);
}

}  // namespace opsbuild
