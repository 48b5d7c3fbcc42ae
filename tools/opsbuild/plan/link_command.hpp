// The commands that join an op's objects: nvcc's device link, where one is needed, and the link of the library.
#pragma once

#include "plan/plan.hpp"

namespace opsbuild {

// For an op whose `compiles` have been written.
void write_links(OpPlan& op, Plan& plan, const PlanContext& context);

// Sets the device link of the commands' CUDA objects. `nvcc` has its flags, and no input or output.
void write_device_link(const Invocation& nvcc, const Toolkit& toolkit, Commands& commands, PlainPaths& links);

// The start of a command for nvcc. It names the host compiler, unless `own_flags` do.
Invocation nvcc_with_host(const Toolkit& toolkit, const Invocation& own_flags, PlainPaths& links);

}  // namespace opsbuild
