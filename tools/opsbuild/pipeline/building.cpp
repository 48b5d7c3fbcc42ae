#include "pipeline/building.hpp"

namespace opsbuild {

FinishedBuild build_and_report(const Source& source, const Resolution& resolution, const NamedPrefix& where,
                               const BuildOptions& options) {
  const BuildResult result = build_ops(resolution.plan, resolution.machine, resolution.host, where.prefix, options);
  source.record_selection(resolution.selection, result.made(), resolution.machine, where.prefix);
  return {result, make_report(resolution, where)};
}

}  // namespace opsbuild
