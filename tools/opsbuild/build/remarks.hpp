// Shows what the compilers have said of the ops, also of those that were not compiled again.
#pragma once

#include "compile/remarks.hpp"
#include "plan/plan.hpp"

namespace opsbuild {

// Prints each warning in a user's own files once, and then a table of each op's kernels if ptxas has described them.
void show_remarks(const Remarks& remarks, const std::vector<OpPlan>& ops);

}  // namespace opsbuild
