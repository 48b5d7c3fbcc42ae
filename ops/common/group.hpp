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

// Entry i of each list belongs to parameter i.
struct GroupOperands {
  OperandList params;
  OperandList grads;
  OperandList states[kMostStates];  // the name is null for those that the formula lacks
  OperandList steps;
  OperandList copies;  // may be empty
};

// Throws unless the lists meet everything that `Parameter` promises, on a single device.
std::vector<Parameter> check_group(const GroupOperands& group);

// Throws unless 0 <= beta < 1.
Decay check_decay(const char* name, double beta, bool bias_correction);

}  // namespace opsbuild
