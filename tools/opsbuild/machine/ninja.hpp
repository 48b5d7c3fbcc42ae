// Chooses a ninja by making it build something: a broken one may exit 0 and build nothing.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// Looks beside the target Python, beside opsbuild, then on PATH.
Ninja probe_ninja(const Python& python, const fs::path& scratch);

}  // namespace opsbuild
