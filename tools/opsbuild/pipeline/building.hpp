// The second half of the pipeline, for `build`:
//
//   build -> publish -> report
#pragma once

#include "build/build.hpp"
#include "pipeline/reporting.hpp"

namespace opsbuild {

struct FinishedBuild {
  BuildResult result;
  Report report;
};

// Starts the import of torch that the load tests need, so that it overlaps the probes, which leave a core free. Returns
// a value for `BuildOptions::runner`. That is empty unless the prefix lacks one of the requested ops, because a build
// with nothing to do must not import torch.
std::function<TestRunner&()> start_runner_early(const Platform& platform, const Prefix& prefix, const Request& request);

// Builds and publishes the planned ops. The caller holds the prefix's lock.
BuildResult build_selection(const Source& source, const Resolution& resolution, const Prefix& prefix,
                            const BuildOptions& options);

// Makes the repairs that a build would make once it runs the commands, as far as they are known without compiling.
// Returns their warnings.
std::vector<Problem> repair_for_dry_run(Plan& plan, const Machine& machine);

// The caller stores the report.
FinishedBuild build_and_report(const Source& source, const Resolution& resolution, const NamedPrefix& where,
                               BuildOptions options);

}  // namespace opsbuild
