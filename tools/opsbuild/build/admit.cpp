#include "build/admit.hpp"

#include <fmt/format.h>

#include "build/clashes.hpp"
#include "build/staging.hpp"
#include "machine/libraries.hpp"
#include "prefix/fit.hpp"
#include "prefix/loadability.hpp"
#include "prefix/staleness.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

using Candidates = std::vector<Candidate*>;

Candidates still_standing(std::vector<Candidate>& candidates) {
  Candidates standing;
  for (Candidate& candidate : candidates) {
    if (!candidate.failure) standing.push_back(&candidate);
  }
  return standing;
}

Strings without(Strings items, const Strings& others) {
  std::erase_if(items, [&](const std::string& item) { return has_item(others, item); });
  return items;
}

// What loading the op does once its own libraries are loaded already; `whole` if it has none, or that fails.
TrialResult own_part(const TrialResult& whole, Trial trial, const Record& record, const Machine& machine,
                     Trials& trials) {
  if (record.dependencies.empty() || (whole.operators.empty() && whole.changes.empty())) return whole;
  for (const Dependency& found :
       added_dependencies(trial.library, machine.runtimes.libraries, machine.torch.nvidia_dirs, Symbols::skip)) {
    if (!found.file.empty()) trial.preloads.insert(trial.preloads.begin(), found.file);
  }
  const TrialResult own = trials.run({trial}).front();
  return own.ok ? own : whole;
}

void judge_changes(const Strings& all, const Strings& own, Checks checks, Candidate& candidate) {
  const std::string& name = candidate.record.name;
  if (const Strings theirs = without(all, own); !theirs.empty()) {
    print_warning(
        {fmt::format("loading `{}` loads a library that changes {} for the whole process", name, join_prose(theirs)),
         fmt::format("if that is not wanted, use another build of {}",
                     join_prose(candidate.record.dependencies, "or"))});
  }
  if (own.empty()) return;
  const std::string cause = fmt::format("changes {} for the whole process", join_prose(own));
  const std::string fix = "look at its static initialisers, its module function, and link flags such as -mpc64";
  if (checks == Checks::skip || candidate.plan->op.harvested)
    return print_warning({fmt::format("loading `{}` {}", name, cause), fix});
  candidate.failure = {"loading it " + cause, fix + "; if that is meant, pass --no-check", "changes-process"};
}

void test_loading(const Candidates& candidates, const Admission& admission, Trials& trials) {
  if (candidates.empty()) return;
  print_progress(fmt::format("load-testing {} op{}", candidates.size(), candidates.size() == 1 ? "" : "s"));
  std::vector<Trial> jobs;
  for (const Candidate* candidate : candidates) {
    jobs.push_back(load_trial(candidate->record, {admission.staged, admission.prefix}, admission.machine));
  }
  const std::vector<TrialResult> results = trials.run(jobs);
  Strings provided;
  for (const fs::path& file : trials.loaded())
    provided.push_back(try_read_elf(file, Symbols::skip).value_or(Elf()).soname);
  for (size_t i = 0; i < jobs.size(); ++i) {
    Candidate& candidate = *candidates[i];
    Record& record = candidate.record;
    if (!results[i].ok) {
      const Origin origin = candidate.plan->op.harvested ? Origin::deepspeed : Origin::manifest;
      candidate.failure = trials.explain(jobs[i], results[i], origin);
      candidate.log += "load test:\n" + results[i].output + "\n";
      continue;
    }
    record.dependencies = without(record.dependencies, provided);
    const TrialResult own = own_part(results[i], jobs[i], record, admission.machine, trials);
    record.operators = results[i].operators;
    record.inherited = without(record.operators, own.operators);
    record.namespaces = own.namespaces;
    record.tested_on = {"cpu"};
    record.skipped_checks =
        admission.checks == Checks::skip && (!candidate.plan->op.check.empty() || !own.changes.empty());
    judge_changes(results[i].changes, own.changes, admission.checks, candidate);
  }
}

void run_checks(const Candidates& loaded, const Admission& admission, Trials& trials) {
  Candidates candidates;
  std::vector<Trial> jobs;
  for (const Candidate* candidate : loaded) {
    write_file(admission.staged.record_file(candidate->record), record_text(candidate->record));
  }
  for (Candidate* candidate : loaded) {
    const Op& op = candidate->plan->op;
    if (op.check.empty()) continue;
    Host without_gpus = host_of(admission.machine);
    without_gpus.gpus.clear();
    const std::optional<Problem> obstacle = misfit(candidate->record.needs, without_gpus, "");
    if (obstacle || admission.machine.python.executable.empty()) {
      candidate->record.skipped_checks = !obstacle;
      print_note(fmt::format("note: the check of `{}` is not run, because {}", op.name,
                             obstacle ? obstacle->cause : "--torch gives no Python"));
      continue;
    }
    candidates.push_back(candidate);
    jobs.push_back(check_trial(candidate->record, op.check, {admission.staged, admission.prefix}, admission.machine));
  }
  if (jobs.empty()) return;
  print_progress(fmt::format("running the checks of {} op{}", jobs.size(), jobs.size() == 1 ? "" : "s"));
  const std::vector<TrialResult> results = trials.run(jobs);
  for (size_t i = 0; i < jobs.size(); ++i) {
    Candidate& candidate = *candidates[i];
    candidate.log += "check:\n" + results[i].output + "\n";
    if (!candidate.plan->archs.empty()) append(candidate.record.tested_on, results[i].gpus);
    if (results[i].ok) continue;
    if (failed_for_want_of_a_gpu(jobs[i], results[i], candidate.record)) {
      print_warning({fmt::format("`{}` is published unchecked, because its check needs a GPU", candidate.record.name),
                     "run `opsbuild verify` on a machine that has one"});
    } else {
      candidate.failure = explain_check(jobs[i], results[i]);
      candidate.failure->fix += ". To publish it all the same, pass --no-check";
    }
  }
}

}  // namespace

void admit_candidates(std::vector<Candidate>& candidates, const Admission& admission, Trials& trials) {
  Stager stager(admission.machine, admission.work, admission.staged, admission.checks == Checks::skip);
  for (Candidate* candidate : still_standing(candidates)) {
    try {
      stager.stage(*candidate);
    } catch (const ElfError& error) {
      candidate->failure = {fmt::format("what the linker wrote {}", error.what()), "check CXX and the op's link_flags"};
    } catch (const fs::filesystem_error& error) {
      candidate->failure = file_problem(error);
    }
  }
  test_loading(still_standing(candidates), admission, trials);
  if (admission.checks == Checks::run) run_checks(still_standing(candidates), admission, trials);
  std::vector<Record> passed;
  for (const Candidate* candidate : still_standing(candidates)) passed.push_back(candidate->record);
  for (const Problem& clash : find_clashes(passed, admission.staged, admission.prefix, admission.machine, trials)) {
    print_warning(clash);
  }
}

std::optional<Record> current_record(const OpPlan& plan, const Prefix& prefix, const Machine& machine, Checks checks,
                                     FileHashes& hashes) {
  const fs::path base = plan.op.manifest.parent_path();
  const auto is_as_built = [&](const auto& entry) { return hashes.holds(placed_at(base, entry.first), entry.second); };
  for (const Record& record : prefix.read_records(plan.op.name).records) {
    const fs::path folder = prefix.folder(record);
    const std::optional<Inputs> inputs = read_inputs(folder);
    // This asks more than a report does: every file must be here, and the system and the commands must be the same.
    const bool current = inputs && inputs->recipe == plan.recipe && std::ranges::all_of(inputs->sources, is_as_built) &&
                         hashes.unchanged(inputs->system) && prefix.damage(record).empty() &&
                         is_file(folder / kLookupsFile) && hash_file(folder / kCheckCopy) == hashes.of(plan.op.check) &&
                         (checks == Checks::skip || machine.python.executable.empty() || !record.skipped_checks) &&
                         why_stale(folder, *inputs, {plan.op.manifest, &plan.op, &machine.variables}, hashes).empty();
    if (current && !why_unloadable(prefix.library(record), inputs->borrowed, machine, "")) return record;
  }
  return std::nullopt;
}

}  // namespace opsbuild
