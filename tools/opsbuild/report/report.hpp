// The report, as text for people and as JSON for programs.
#pragma once

#include <string>
#include <vector>

#include "report/groups.hpp"
#include "report/packages.hpp"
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
  std::vector<BuiltPackage> packages = {};  // looked for only where there are no ops

  bool has_ops() const {
    return !std::ranges::all_of(rows, &Row::is_unrequested) || !std::ranges::all_of(groups, &GroupRow::is_incidental);
  }
  bool is_empty() const { return !has_ops() && packages.empty(); }
};

enum class Colours { off, on };

// ds_report's table and environment lines, and under the table the reason and fix for each op that is not ready.
std::string report_text(const Report& report, Colours colours);
std::string report_json(const Report& report);

}  // namespace opsbuild
