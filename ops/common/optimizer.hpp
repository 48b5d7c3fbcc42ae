// The part of an optimizer's binding that does not depend on its formula.
#pragma once

#include <initializer_list>

#include "ops/common/binding.hpp"
#include "ops/common/group.hpp"

namespace opsbuild {

struct StateList {
  const char* name;
  const Tensors& tensors;
};

// The tensors of a step, in the order of an operator's arguments.
struct GroupTensors {
  const Tensors& params;
  const Tensors& grads;
  std::initializer_list<StateList> states;
  const Tensors* steps;   // null if the formula does not count them
  const Tensors* copies;  // null if the operator writes none
  const MaybeTensor& grad_scale;
  const MaybeTensor& found_inf;
  StateDType state_dtype = StateDType::kFloat32OrParams;
};

struct Group {
  Parameters parameters;
  Device device;
};

// The last two arguments in the schema of every optimizer's operator.
#define OPSBUILD_SCALING_ARGUMENTS "Tensor? grad_scale=None, Tensor? found_inf=None"

inline OperandList describe_list(const Tensors& tensors, const char* name, Access access) {
  OperandList list{name, std::vector<Operand>(tensors.size())};
  for (size_t i = 0; i < tensors.size(); ++i) {
    list.operands[i] = describe(tensors[i], name, access, static_cast<int64_t>(i));
  }
  return list;
}

// Bumps the tensors' version counters. Kernels write through raw pointers, which autograd cannot see, so without this a
// backward pass would silently use the new values of a tensor that it had saved.
inline void mark_written(const Tensors& tensors, const char* name) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!torch_api::bump_version(tensors[i])) {
      fail("%s[%zu] may not be written; was it made under torch.inference_mode()?", name, i);
    }
  }
}

// Checks a step's tensors and bumps the version counters of those that it will write. Check the scalar arguments before
// calling this, so that a call that is refused for a scalar leaves the counters unchanged.
inline Group open_group(const GroupTensors& tensors) {
  GroupOperands operands{};
  operands.params = describe_list(tensors.params, "params", Access::kWrite);
  operands.grads = describe_list(tensors.grads, "grads", Access::kRead);
  OperandList* slot = operands.states;
  for (const StateList& state : tensors.states) *slot++ = describe_list(state.tensors, state.name, Access::kWrite);
  if (tensors.steps != nullptr) operands.steps = describe_list(*tensors.steps, "steps", Access::kRead);
  if (tensors.copies != nullptr) operands.copies = describe_list(*tensors.copies, "copies", Access::kWrite);
  if (tensors.grad_scale) operands.grad_scale = describe(*tensors.grad_scale, "grad_scale");
  if (tensors.found_inf) operands.found_inf = describe(*tensors.found_inf, "found_inf");
  operands.state_dtype = tensors.state_dtype;
  Group group{check_group(operands), tensors.params.empty() ? kCpu : operands.params.operands.front().device};

  mark_written(tensors.params, "params");
  for (const StateList& state : tensors.states) mark_written(state.tensors, state.name);
  if (tensors.copies != nullptr) mark_written(*tensors.copies, "copies");
  return group;
}

// Checks the tensors and runs one step of an elementwise optimizer on their device. The caller has checked `options`.
template <typename Options>
void step_on_any_device(const Options& options, const GroupTensors& tensors) {
  Group group = open_group(tensors);
  run_on(group.device, ElementwiseStep<Options>{std::move(group.parameters), options});
}

inline void require_host(const Tensors& tensors, const char* name) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() && !tensors[i].is_cpu()) {
      fail("%s[%zu] is not on the CPU; this op steps host memory only, and the fused_ ops GPU memory too", name, i);
    }
  }
}

// Does the same for the cpu_ optimizers. It refuses GPU tensors with a message of its own, because the usual advice, to
// rebuild the op with CUDA, would not help with an op that has no CUDA code.
template <typename Options>
void step_on_host(const Options& options, const GroupTensors& tensors) {
  require_host(tensors.params, "params");
  require_host(tensors.grads, "grads");
  if (tensors.copies != nullptr) require_host(*tensors.copies, "copies");
  run(ElementwiseStep<Options>{open_group(tensors).parameters, options}, kTorchThreads);
}

}  // namespace opsbuild
