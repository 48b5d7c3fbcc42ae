// Ops that each load alone, but get in each other's way in one process.
//
// These are warnings. A prefix may well hold two ops that no job loads together, and `opsbuild.load` refuses the second
// where loading it would abort the process.
#pragma once

#include "build/acceptance.hpp"

namespace opsbuild {

// Compares the `fresh` records, which are staged, with each other and with the other ops of the prefix.
std::vector<Problem> find_clashes(const std::vector<Record>& fresh, const AcceptanceContext& context,
                                  TestRunner& runner);

}  // namespace opsbuild
