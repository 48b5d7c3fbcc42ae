// The subcommands, one to a file. Each returns its exit status, or throws an Error.
#pragma once

#include "cli/options.hpp"

namespace opsbuild {

Exit run_build(const Options& options);
Exit run_report(const Options& options);
Exit run_doctor(const Options& options);
Exit run_verify(const Options& options);
Exit run_inspect(const Options& options);
Exit run_capture(const Options& options);
Exit run_run(const Options& options);
Exit run_wheel(const Options& options);
Exit run_init(const Options& options);
Exit run_pack(const Options& options);
Exit run_merge(const Options& options);
Exit run_remove(const Options& options);
Exit run_prune(const Options& options);

// The last lines of `run`, and of `wheel`. Returns whether a success of the command is one of ours too.
bool announce_run(Tally& tally, const Session& session, const Options& options, const Outcome& outcome);

}  // namespace opsbuild
