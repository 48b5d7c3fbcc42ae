// Prints a report or a plan, for the subcommands that make one.
#pragma once

#include "cli/options.hpp"
#include "support/json.hpp"

namespace opsbuild {

// Runs the pipeline for a report alone, which writes only temporary files.
Report current_report(const Options& options, const Source& source, const Platform& platform, const NamedPrefix& where);

// Leaves the rows of that tool's groups, which then count as asked for.
void keep_rows_of(const Prebuilder& tool, Report& report);

// Throws if --output names a file that is no report. It is called before any work is done.
void require_replaceable_output(const Options& options);

// Prints it to stdout, and writes it to --output.
void show_report(const Report& report, const Options& options);
void write_output(const Report& report, const Options& options);

// Warns of what a prefix still holds that its user may not expect: a stale variant, or an op that its manifest lacks.
void announce_leftovers(const Row& row);

// Warns if the platform's Python would not get ops from this prefix.
void announce_if_not_loadable(const Platform& platform, const fs::path& prefix);

// `ops` is a list of `planned_entry` values.
void show_planned(const Json& ops, const Options& options);

}  // namespace opsbuild
