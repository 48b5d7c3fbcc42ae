// A fresh checkout has no torch to build with until `uv sync` has run, and `uv sync` builds. So before such a command,
// `run` has uv install all that needs no build.
#pragma once

#include "cli/options.hpp"

namespace opsbuild {

// Returns the exit status if nothing is left to do: uv has failed, or the project has nothing to do with torch.
std::optional<Exit> give_uv_project_a_torch(const Options& options);

}  // namespace opsbuild
