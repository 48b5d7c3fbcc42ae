// The report, as text for people and as JSON for programs.
#pragma once

#include <string>
#include <vector>

#include "packages/verdict.hpp"
#include "report/groups.hpp"
#include "report/verdict.hpp"

namespace opsbuild {

struct Report {
  fs::path prefix;
  std::string options = {};  // `NamedPrefix::options`
  Machine machine;
  std::vector<Row> rows;
  std::optional<Problem> cuda_problem;    // why no CUDA code can be built: the toolkit, or TORCH_CUDA_ARCH_LIST
  std::optional<Problem> source_problem;  // why `--from` gave no ops, unless torch is at fault
  std::vector<GroupRow> groups = {};
  // The installed packages that are broken, or whose torch extension was built from source.
  PackageVerdicts packages = {};
  // There are no ops, and none are expected, so the packages that were built from source count in their place.
  bool counts_built_packages = false;

  bool has_ops() const {
    return !std::ranges::all_of(rows, &Row::is_unrequested) || !std::ranges::all_of(groups, &GroupRow::is_incidental);
  }
  bool counts(const PackageVerdict& verdict) const {
    return counts_built_packages && verdict.package.is_built_from_source;
  }
  bool is_empty() const {
    return !has_ops() && std::ranges::none_of(packages, [&](const PackageVerdict& verdict) { return counts(verdict); });
  }
};

enum class Colours { off, on };

// ds_report's table and environment lines, and under the table the reason and fix for each op that is not ready.
std::string report_text(const Report& report, Colours colours);
std::string report_json(const Report& report);

// The lines that give a problem's cause, hint and kind.
std::string spelled_out(const Problem& problem);

}  // namespace opsbuild
