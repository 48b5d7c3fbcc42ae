// The compile and link commands of one op. They follow torch.utils.cpp_extension.load, so that its sources build
// unchanged, but with -O2 and without -g.
#pragma once

#include "plan/plan.hpp"

namespace opsbuild {

// Fills in the commands of an op whose `abi` and `archs` are decided, and adds to `plan` the files that they need.
void write_commands(OpPlan& op, Plan& plan, const Machine& machine, const PlanOptions& options);

// The -m flags of an op that has none of its own.
Strings instruction_set_flags(const PlanOptions& options, const Machine& machine);

// The clean spelling of --cpu. Throws a usage error for a level that `family` does not have.
std::string parse_cpu_level(const std::string& text, const std::string& family);

}  // namespace opsbuild
