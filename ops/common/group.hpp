// Checks the lists of tensors that an optimizer step is given, and turns them into the kernels' parameters.
#pragma once

#include <vector>

#include "kernels/optimizer/step.hpp"
#include "ops/common/operand.hpp"

namespace opsbuild {

struct OperandList {
  const char* name;
  std::vector<Operand> operands;
};

enum class StateDType : uint8_t { kFloat32, kFloat32OrParams };

// The arguments of one optimizer step, other than its formula's options. Entry i of each list belongs to parameter i.
struct GroupOperands {
  OperandList params;
  OperandList grads;
  OperandList states[kMaxStates];  // the name is null for a state that the formula does not have
  OperandList steps;               // the name is null if there are none
  OperandList copies;              // may be empty
  std::optional<Operand> grad_scale;
  std::optional<Operand> found_inf;
  std::optional<Operand> lr_tensor;
  const std::vector<int64_t>* noise_starts;  // null for rounding to nearest
  double lr;
  bool maximize;
  bool can_read_values;  // of `steps`, `found_inf` and `lr_tensor`; if not, the kernels turn a bad one into NaN
  StateDType state_dtype;
};

// Returns the kernels' view of the operands. Throws unless they are all on one device and meet every condition that
// kernels/optimizer/step.hpp states for a Parameter.
Parameters check_group(const GroupOperands& group);

// Throws unless 0 <= beta < 1.
Decay check_decay(const char* name, double beta, bool bias_correction);

}  // namespace opsbuild
