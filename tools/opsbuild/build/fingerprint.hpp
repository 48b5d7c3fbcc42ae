// Notes what the hook must find unchanged before it gives a build to a program that was about to compile the op.
#pragma once

#include <optional>

#include "plan/plan.hpp"
#include "prefix/inputs.hpp"
#include "prefix/record.hpp"

namespace opsbuild {

// Empty for an op that only `opsbuild.load` asks for.
std::optional<Fingerprint> fingerprint_of(const OpPlan& plan, const Inputs& inputs, const Machine& machine);

// Gives each file that a search has found its checksum.
void add_checksums(Lookups& lookups, const Snapshot& own_files);

// Fills in the part of the lookups that is about the whole op.
Lookups completed_lookups(Lookups lookups, const OpPlan& plan, const Snapshot& own_files, const Variables& variables);

}  // namespace opsbuild
