#include "pipeline/skips.hpp"

namespace opsbuild {

std::vector<Skip> find_skips(const Plan& plan, const Request& request, Strictness strictness) {
  std::vector<std::pair<Problem, const OpPlan*>> affected;
  for (const OpPlan& op : plan.ops) {
    if (op.skip || op.cuda_skip) affected.emplace_back(op.skip ? *op.skip : *op.cuda_skip, &op);
  }
  const bool builds_nothing = std::ranges::all_of(plan.ops, [](const OpPlan& op) { return op.skip.has_value(); });
  std::vector<Skip> skips;
  for (const auto& [problem, ops] : group_by_cause(affected)) {
    // A probe that ran out of disk or memory has not shown that anything is missing.
    const bool is_accident = problem.kind == Kind::disk_full || problem.kind == Kind::out_of_memory;
    bool fails = !request.ops.empty();
    Strings whole;
    Strings cuda_only;
    for (const OpPlan* op : ops) {
      (op->skip ? whole : cuda_only).push_back(op->op.name);
      fails |= op->applies && (strictness == Strictness::strict || op->loses_cuda || is_accident);
      fails |= builds_nothing && (op->applies || request.cuda != Cuda::left_out);
    }
    Strings what;
    if (!whole.empty()) what.push_back(name_list(whole));
    if (!cuda_only.empty()) what.push_back("the CUDA code of " + name_list(cuda_only));
    skips.push_back({problem.after("skipped " + join(what, ", and ") + ": "), fails});
  }
  return skips;
}

}  // namespace opsbuild
