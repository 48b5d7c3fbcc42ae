// Decides whether an op must be built, or the prefix already has the build that its plan would make.
#pragma once

#include <optional>
#include <string>

#include "build/candidate.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

struct Currency {
  std::optional<Record> record = {};  // of the build that is up to date
  std::string reason;                 // otherwise why there is none, as a clause
  bool has_same_recipe = false;       // the same commands have made a build of it
};

// This asks more than a report does: every input must be here, and the system and the commands must be the same too.
Currency find_current_build(const OpPlan& plan, const Prefix& prefix, const Platform& platform, Checks checks,
                            FileHashes& hashes);

// The builds of the op in the prefix whose sources are not those of today, from which `current` was made.
Strings builds_outdated_by(const Record& current, const Op& op, const Prefix& prefix, FileHashes& hashes);

}  // namespace opsbuild
