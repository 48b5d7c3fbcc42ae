#include "build/compile.hpp"

#include "compile/libraries.hpp"
#include "compile/remarks.hpp"
#include "inputs/link_inputs.hpp"

namespace opsbuild {
namespace {

// -z noexecstack is meant for assembly that merely lacks the note. It also overrules code that does run on the stack,
// which would then crash. Only the linker knows whether such a member of an archive is used, so it links once more.
void allow_stack_that_code_needs(const OpPlan& op, const Snapshot& files, Observer& observer) {
  const auto asks = [](const auto& file) {
    return (file.first.ends_with(".a") || file.first.ends_with(".o")) && is_file(file.first) &&
           asks_for_executable_stack(MappedFile(file.first).bytes());
  };
  if (std::ranges::none_of(files, asks)) return;
  const auto stays = [](const Option& option) { return option.role != Role::keyword || option.value != "noexecstack"; };
  observer.output_of(Invocation::of_command(Dialect::cc, op.link).rewritten(stays).words());
}

StepInputs gather_inputs(const OpPlan& op, Workplace& place) {
  StepInputs inputs;
  for (const Compile& compile : op.compiles) inputs.add(place.made.at(compile.object).inputs);
  inputs.add(find_link_inputs(op, place.made.at(op.library).output, place.observer));
  allow_stack_that_code_needs(op, inputs.own, place.observer);
  for (const std::string& file : op.op.extra_inputs) place.observer.add_file(file, Owner::op, inputs);
  inputs.drop_repeated_lookups();
  return inputs;
}

void compile_batch(const std::vector<Candidate*>& batch, Workplace& place, std::vector<Problem>& warnings) {
  std::vector<Order> orders;
  for (const Candidate* candidate : batch) {
    const OpPlan& plan = *candidate->plan;
    orders.push_back({&plan, plan.op.name, plan.project(), candidate->is_forced ? Reuse::none : Reuse::kept_objects});
  }
  const std::vector<Fulfilment> results = carry_out(orders, place);
  const Remarks remarks(place.options.build_dir, place.observer.hashes());
  for (size_t i = 0; i < batch.size(); ++i) {
    Candidate& candidate = *batch[i];
    for (const Problem& warning : results[i].warnings) append_new(warnings, warning);
    candidate.log = results[i].log;
    candidate.compiled += results[i].compiled;
    candidate.compile_output = remarks.output_of(*candidate.plan);
    candidate.failure = results[i].failure;
    candidate.failed_work.reset();
    if (results[i].failed_work) candidate.fail(*results[i].failed_work);
    if (!candidate.failure) candidate.inputs = gather_inputs(*candidate.plan, place);
  }
}

}  // namespace

std::vector<Problem> compile_candidates(std::vector<Candidate>& candidates, Workplace& place) {
  std::vector<Problem> warnings;
  std::vector<Candidate*> batch;
  batch.reserve(candidates.size());
  for (Candidate& candidate : candidates) batch.push_back(&candidate);
  compile_batch(batch, place, warnings);

  // A failure may be only a clash between sources that were compiled as one.
  std::erase_if(batch, [&](const Candidate* candidate) {
    const auto made = place.made.find(candidate->plan->compiles.front().object);
    return !candidate->plan->compiled_separately || made == place.made.end() || made->second.ok;
  });
  for (Candidate* candidate : batch) candidate->plan = candidate->plan->compiled_separately.get();
  if (!batch.empty()) compile_batch(batch, place, warnings);
  return warnings;
}

}  // namespace opsbuild
