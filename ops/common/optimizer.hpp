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

struct Group {
  std::vector<Parameter> parameters;
  Device device;
};

inline OperandList describe_list(const Tensors& tensors, const char* name, Access access) {
  OperandList list{name, std::vector<Operand>(tensors.size())};
  for (size_t i = 0; i < tensors.size(); ++i) {
    list.operands[i] = describe(tensors[i], name, access, static_cast<int64_t>(i));
  }
  return list;
}

// Kernels write through pointers, which autograd cannot see: untold, it would differentiate with the new values.
inline void mark_written(const Tensors& tensors, const char* name) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!torch_api::bump_version(tensors[i])) {
      fail("%s[%zu] may not be written; was it made under torch.inference_mode()?", name, i);
    }
  }
}

// Checks a step's tensors and bumps the version counters of those that it will write. Check the scalars first.
inline Group open_group(const Tensors& params, const Tensors& grads, std::initializer_list<StateList> states,
                        const Tensors& steps, const Tensors& copies = {}) {
  GroupOperands operands{};
  operands.params = describe_list(params, "params", Access::kWrite);
  operands.grads = describe_list(grads, "grads", Access::kRead);
  OperandList* slot = operands.states;
  for (const StateList& state : states) *slot++ = describe_list(state.tensors, state.name, Access::kWrite);
  operands.steps = describe_list(steps, "steps", Access::kRead);
  operands.copies = describe_list(copies, "copies", Access::kWrite);
  Group group{check_group(operands), params.empty() ? kCpu : operands.params.operands.front().device};

  mark_written(params, "params");
  for (const StateList& state : states) mark_written(state.tensors, state.name);
  mark_written(copies, "copies");
  return group;
}

// For the cpu_ optimizers, whose users would be misled by the usual advice to rebuild the op with CUDA.
inline void require_host(const Tensors& tensors, const char* name) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() && !tensors[i].is_cpu()) {
      fail("%s[%zu] is not on the CPU; this op steps host memory only, and its fused_ twin GPU memory too", name, i);
    }
  }
}

}  // namespace opsbuild
