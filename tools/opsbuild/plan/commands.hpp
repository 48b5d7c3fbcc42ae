// The compile and link commands of one op. They follow torch.utils.cpp_extension.load, so that its sources build
// unchanged, but with -O2 and without -g.
#pragma once

#include "plan/plan.hpp"

namespace opsbuild {

// Fills in the commands of an op whose `abi` and `archs` are decided, and adds to `plan` the files that they need.
void write_commands(OpPlan& op, Plan& plan, const PlanContext& context);

// Tells the user that a -std= flag which a project has fixed was not passed.
Problem old_standard_warning(const std::string& flag, const Torch& torch);

}  // namespace opsbuild
