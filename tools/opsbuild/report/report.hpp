// The report, as text for people and as JSON for programs.
#pragma once

#include <string>
#include <vector>

#include "report/verdict.hpp"

namespace opsbuild {

struct Report {
  fs::path prefix;
  Machine machine;
  std::vector<Row> rows;
};

enum class Colours { off, on };

// ds_report's table and environment lines, and under the table the reason and fix for each op that is not ready.
std::string report_text(const Report& report, Colours colours);
std::string report_json(const Report& report);

}  // namespace opsbuild
