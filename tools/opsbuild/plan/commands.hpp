// The compile and link commands of one op. They follow torch.utils.cpp_extension.load, so that its sources build
// unchanged. An op that stands for such a call gets no more than that. Any other also gets -O2, the CPU level and
// CXXFLAGS, and its paths are hidden behind links.
#pragma once

#include "plan/plan.hpp"

namespace opsbuild {

// Fills in the commands of an op whose `abi` and `archs` are decided, and adds to `plan` the files that they need.
void write_commands(OpPlan& op, Plan& plan, const PlanContext& context);

}  // namespace opsbuild
