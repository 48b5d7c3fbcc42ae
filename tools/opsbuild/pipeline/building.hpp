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

// Builds and publishes the planned ops. The caller holds the prefix's lock, and stores the report.
FinishedBuild build_and_report(const Source& source, const Resolution& resolution, const NamedPrefix& where,
                               const BuildOptions& options);

}  // namespace opsbuild
