// Building for the tools that compile at run time, with no job.
#pragma once

#include "cli/options.hpp"

namespace opsbuild {

// `build --from TOOL`.
Exit run_prebuild(const Options& options, const Prebuilder& tool);

// Builds what the installed tools need in every job, if the prefix lacks it. A failure is only a note.
// Returns whether anything was tried.
bool add_incidental_entries(const Options& options, const Machine& machine, const Prefix& prefix);

}  // namespace opsbuild
