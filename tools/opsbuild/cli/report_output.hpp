// Prints a report, for the subcommands that make one.
#pragma once

#include "cli/options.hpp"

namespace opsbuild {

// Runs the pipeline for a report alone, which writes only temporary files.
Report current_report(const Options& options, const Source& source, const Platform& platform, const NamedPrefix& where);

// Throws if --output names a file that is no report. It is called before any work is done.
void require_replaceable_output(const Options& options);

// Prints it to stdout, and writes it to --output.
void show_report(const Report& report, const Options& options);

// Warns of what a prefix still holds that its user may not expect: a stale variant, or an op that its manifest lacks.
void announce_leftovers(const Row& row);

}  // namespace opsbuild
