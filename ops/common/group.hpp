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

// Entry i of each list belongs to parameter i.
struct GroupOperands {
  OperandList params;
  OperandList grads;
  OperandList states[kMostStates];  // the name is null for those that the formula lacks
  OperandList steps;                // likewise
  OperandList copies;               // may be empty
  std::optional<Operand> grad_scale;
  std::optional<Operand> found_inf;
  StateDType state_dtype;
};

// Throws unless the operands meet everything that `Parameters` promises, on a single device.
Parameters check_group(const GroupOperands& group);

// Throws unless 0 <= beta < 1.
Decay check_decay(const char* name, double beta, bool bias_correction);

}  // namespace opsbuild
