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

// Builds and publishes the planned ops. The caller holds the prefix's lock.
BuildResult build_selection(const Source& source, const Resolution& resolution, const Prefix& prefix,
                            const BuildOptions& options);

// Makes the repairs that a build would make once it runs the commands, as far as they are known without compiling.
// Returns their warnings.
std::vector<Problem> repair_for_dry_run(Plan& plan, const Machine& machine);

// The caller stores the report.
FinishedBuild build_and_report(const Source& source, const Resolution& resolution, const NamedPrefix& where,
                               const BuildOptions& options);

}  // namespace opsbuild
