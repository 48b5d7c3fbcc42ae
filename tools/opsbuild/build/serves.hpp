// What the hook must find unchanged before it hands a build to DeepSpeed, or to torch.utils.cpp_extension.load.
#pragma once

#include <optional>

#include "plan/plan.hpp"
#include "prefix/inputs.hpp"
#include "prefix/record.hpp"

namespace opsbuild {

// Empty for an op that only `opsbuild.load` asks for.
std::optional<Serves> what_it_serves(const OpPlan& plan, const Inputs& inputs);

// Fills in the part of the lookups that is about the whole op.
Lookups completed_lookups(Lookups lookups, const OpPlan& plan, const Snapshot& own_files, const Variables& variables);

}  // namespace opsbuild
