// The last stage of the pipeline: judges the prefix as it is now, and stores the report in it.
#pragma once

#include "pipeline/resolve.hpp"
#include "report/report.hpp"

namespace opsbuild {

// It has a row for each op of the source and of the prefix, selected or not.
Report make_report(const Resolution& resolution, const NamedPrefix& where);

// Writes report.txt and report.json.
void store_report(const Report& report);

// Where the platform's `opsbuild.load` looks, in order.
Paths searched_prefixes(const Platform& platform);

}  // namespace opsbuild
