// The part of an optimizer's binding that does not depend on its formula.
#pragma once

#include <initializer_list>

#include "ops/common/gradients.hpp"
#include "ops/common/group.hpp"

namespace opsbuild {

using MaybeTensors = torch_api::Maybe<Tensors>;
using MaybeIntegers = torch_api::Maybe<std::vector<int64_t>>;

template <typename Optional>
auto* or_null(const Optional& optional) {
  return optional ? &*optional : nullptr;
}

// The optional arguments that every optimizer's operator has. The three macros give them in its schema, in its
// function's parameters, and as an Extras.
struct Extras {
  const MaybeTensor& grad_scale;
  const MaybeTensor& found_inf;
  const MaybeTensor& lr_tensor;
  bool maximize;
  const MaybeIntegers& noise_starts;
  bool check_only;
};

#define OPSBUILD_EXTRAS_SCHEMA                                                                     \
  "Tensor? grad_scale=None, Tensor? found_inf=None, Tensor? lr_tensor=None, bool maximize=False, " \
  "int[]? noise_starts=None, bool check_only=False"
#define OPSBUILD_EXTRAS_PARAMETERS                                                                          \
  const MaybeTensor &grad_scale, const MaybeTensor &found_inf, const MaybeTensor &lr_tensor, bool maximize, \
      const MaybeIntegers &noise_starts, bool check_only
#define OPSBUILD_EXTRAS (Extras{grad_scale, found_inf, lr_tensor, maximize, noise_starts, check_only})

struct StateList {
  const char* name;
  const Tensors* tensors;  // null for an optional state that was not given
};

// The arguments of a step other than its formula's options, in the order of an operator's.
struct GroupArguments {
  const Tensors& params;
  const Tensors& grads;
  std::initializer_list<StateList> states;
  const Tensors* steps;   // null if there are none
  const Tensors* copies;  // null if the operator writes none
  double lr;
  Extras extras;
  StateDType state_dtype = StateDType::kFloat32OrParams;
};

struct Group {
  Parameters parameters;  // empty if the caller only wanted the checks
  Device device;
};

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

// No gradient flows through a step. A parameter that is a leaf may require one, since it has no history to contradict.
inline void refuse_gradients(const GroupArguments& given) {
  const auto refuse_if = [](bool is_needed, const char* name) {
    if (is_needed) fail("%s needs a gradient, which a step cannot give; call it under no_grad, or detach it", name);
  };
  for (const Tensor& param : given.params) {
    const torch_api::Gradients wanted = torch_api::gradients_of(param);
    refuse_if(wanted.forward || (wanted.backward && !torch_api::is_leaf(param)), "params");
  }
  refuse_if(needs_gradient(given.grads), "grads");
  for (const StateList& state : given.states) {
    refuse_if(state.tensors != nullptr && needs_gradient(*state.tensors), state.name);
  }
  refuse_if(given.steps != nullptr && needs_gradient(*given.steps), "steps");
  refuse_if(given.copies != nullptr && needs_gradient(*given.copies), "copies");
  refuse_if(needs_gradient(given.extras.grad_scale), "grad_scale");
  refuse_if(needs_gradient(given.extras.lr_tensor), "lr_tensor");
}

// Checks a step's tensors and bumps the version counters of those that it will write. Check the scalar arguments before
// calling this, so that a call that is refused for a scalar leaves the counters unchanged.
inline Group open_group(const GroupArguments& given) {
  const Extras& extras = given.extras;
  GroupOperands operands{};
  operands.params = describe_list(given.params, "params", Access::kWrite);
  operands.grads = describe_list(given.grads, "grads", Access::kRead);
  OperandList* slot = operands.states;
  for (const StateList& state : given.states) {
    if (state.tensors != nullptr) *slot++ = describe_list(*state.tensors, state.name, Access::kWrite);
  }
  if (given.steps != nullptr) operands.steps = describe_list(*given.steps, "steps", Access::kRead);
  if (given.copies != nullptr) operands.copies = describe_list(*given.copies, "copies", Access::kWrite);
  if (extras.grad_scale) operands.grad_scale = describe(*extras.grad_scale, "grad_scale");
  if (extras.found_inf) operands.found_inf = describe(*extras.found_inf, "found_inf");
  if (extras.lr_tensor) operands.lr_tensor = describe(*extras.lr_tensor, "lr_tensor");
  operands.noise_starts = or_null(extras.noise_starts);
  operands.lr = given.lr;
  operands.maximize = extras.maximize;
  operands.state_dtype = given.state_dtype;
  const Device device = given.params.empty() ? kCpu : operands.params.operands.front().device;
  // Without parameters, nothing ties `lr_tensor` to that device.
  operands.can_read_values = !given.params.empty() && can_read_values(device);
  Group group{check_group(operands), device};
  if (torch_api::autograd_is_recording()) refuse_gradients(given);
  if (extras.check_only) return {{}, group.device};

  mark_written(given.params, "params");
  for (const StateList& state : given.states) {
    if (state.tensors != nullptr) mark_written(*state.tensors, state.name);
  }
  if (given.copies != nullptr) mark_written(*given.copies, "copies");
  return group;
}

// Checks the tensors and runs one step of an elementwise optimizer on their device. The caller has checked `options`.
template <typename Options>
void step_on_any_device(const Options& options, const GroupArguments& given) {
  Group group = open_group(given);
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
void step_on_host(const Options& options, const GroupArguments& given) {
  require_host(given.params, "params");
  require_host(given.grads, "grads");
  if (given.copies != nullptr) require_host(*given.copies, "copies");
  run(ElementwiseStep<Options>{open_group(given).parameters, options}, kTorchThreads);
}

}  // namespace opsbuild
