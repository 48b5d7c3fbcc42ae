// Ops that each load alone, but get in each other's way in one process.
//
// These are warnings. A prefix may well hold two ops that no job loads together, and `opsbuild.load` refuses the second
// where loading it would abort the process.
#pragma once

#include "build/trials.hpp"

namespace opsbuild {

// Compares the `fresh` records, which are in `staged`, with each other and with the other ops of `prefix`.
std::vector<Problem> find_clashes(const std::vector<Record>& fresh, const Prefix& staged, const Prefix& prefix,
                                  const Machine& machine, Trials& trials);

}  // namespace opsbuild
