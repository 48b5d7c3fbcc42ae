// Chooses a ninja by making it build something: a broken one may exit 0 and build nothing.
#pragma once

#include "machine/machine.hpp"

namespace opsbuild {

// Looks beside the target Python, beside opsbuild, then on PATH. Sets `machine`'s ninja or ninja_problem.
void probe_ninja(Machine& machine, const fs::path& scratch);

}  // namespace opsbuild
