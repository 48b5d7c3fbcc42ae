// The subcommands, one to a file. Each returns its exit status, or throws an Error.
#pragma once

#include "cli/options.hpp"

namespace opsbuild {

Exit run_build(const Options& options);
Exit run_report(const Options& options);
Exit run_verify(const Options& options);
Exit run_inspect(const Options& options);
Exit run_capture(const Options& options);
Exit run_pack(const Options& options);
Exit run_merge(const Options& options);
Exit run_remove(const Options& options);
Exit run_prune(const Options& options);

// From report.cpp, for the commands that change a prefix.

// Probes the toolchain, writing only temporary files, and judges every op. A failed probe is a part of the result.
Report survey(const Options& options, Manifest manifest, const Site& site, Machine machine);
// The same from a machine that has been probed.
Report make_report(const Listing& listing, const Site& site, const Machine& machine, const PlanOptions& plan_options);
// Warns of what a prefix still holds that its user may not expect: a stale variant, or an op that its manifest lacks.
void announce_leftovers(const Row& row);
// report.txt and report.json.
void store_report(const Report& report);
// Before any work is done: throws if --output names a file that is no report.
void require_replaceable_output(const Options& options);
// To stdout, and to --output.
void show_report(const Report& report, const Options& options);

}  // namespace opsbuild
