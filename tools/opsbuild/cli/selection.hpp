// Which ops a command is about: the manifest's or DeepSpeed's, cut down to those named.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/options.hpp"

namespace opsbuild {

struct Selection {
  std::vector<Op> ops;
  std::map<std::string, std::string> substitutes;  // DeepSpeed's op to the bundled one that is built in its place
};

// Those named, with the ops that they load; all, if none is named. Throws for a name that the manifest lacks.
Selection select_ops(const Options& options, const Manifest& manifest);

// The names on the command line as the prefix has them: with --from deepspeed, `cpu_adam` is `deepspeed.cpu_adam`.
Options with_full_names(Options options);

enum class Writing { none, to_prefix };

// The manifest behind --from deepspeed. The toolchain has been probed; this adds the libraries that the ops link with.
Manifest deepspeed_manifest(const Options& options, const PlanOptions& plan_options, const Prefix& prefix,
                            Writing writing, Machine& machine);

}  // namespace opsbuild
