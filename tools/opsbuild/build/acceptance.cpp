#include "build/acceptance.hpp"

#include <fmt/format.h>

#include "build/clashes.hpp"
#include "build/staging.hpp"
#include "prefix/fit.hpp"
#include "support/console.hpp"
#include "support/dependencies.hpp"

namespace opsbuild {
namespace {

using Candidates = std::vector<Candidate*>;

Candidates not_failed(std::vector<Candidate>& candidates) {
  Candidates remaining;
  for (Candidate& candidate : candidates) {
    if (!candidate.failure) remaining.push_back(&candidate);
  }
  return remaining;
}

Strings without(Strings items, const Strings& others) {
  std::erase_if(items, [&](const std::string& item) { return has_item(others, item); });
  return items;
}

// Tells what the op does on loading from what its libraries do, by loading it again after them. Returns `whole`, the
// result of the first test, if it has no such libraries or the second test fails.
TestResult own_part(const TestResult& whole, LoadTest test, const Record& record, const Machine& machine,
                    TestRunner& runner) {
  if (record.dependencies.empty() || (whole.operators.empty() && whole.changes.empty())) return whole;
  for (const Dependency& found :
       added_dependencies(test.library, machine.runtimes.libraries, machine.torch.nvidia_dirs, Symbols::skip)) {
    if (!found.file.empty()) test.preloads.insert(test.preloads.begin(), found.file);
  }
  const TestResult own = runner.load({test}).front();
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
  if (checks == Checks::skip || !candidate.plan->op.origin.is_users_own())
    return print_warning({fmt::format("loading `{}` {}", name, cause), fix});
  candidate.failure = {"loading it " + cause, fix + "; if that is meant, pass --no-check", Kind::changes_process};
}

void test_loading(const Candidates& candidates, const AcceptanceContext& context, TestRunner& runner) {
  if (candidates.empty()) return;
  print_progress(fmt::format("load-testing {} op{}", candidates.size(), candidates.size() == 1 ? "" : "s"));
  std::vector<LoadTest> tests;
  for (const Candidate* candidate : candidates) {
    tests.push_back(load_test_of(candidate->record, {context.staged, context.prefix}, context.host));
    prepare_process(tests.back(), context.machine, context.build_dir);
  }
  const std::vector<TestResult> results = runner.load(tests);
  Strings provided;
  for (const fs::path& file : runner.loaded())
    provided.push_back(try_read_elf(file, Symbols::skip).value_or(Elf()).soname);
  std::erase_if(provided, is_sanitizer_runtime);  // a job does not get that from torch
  for (size_t i = 0; i < tests.size(); ++i) {
    Candidate& candidate = *candidates[i];
    Record& record = candidate.record;
    if (!results[i].ok) {
      const OpPlan& plan = *candidate.plan;
      FailedWork work = runner.describe(tests[i], results[i], plan.op.origin);
      for (const Compile& compile : plan.compiles) work.compiles.push_back(compile.argv);
      work.link = plan.link;
      work.folder = context.work;
      work.project = plan.project();
      candidate.fail(work);
      candidate.log += "load test:\n" + results[i].output + "\n";
      continue;
    }
    record.dependencies = without(record.dependencies, provided);
    const TestResult own = own_part(results[i], tests[i], record, context.machine, runner);
    record.operators = results[i].operators;
    record.inherited = without(record.operators, own.operators);
    record.namespaces = own.namespaces;
    record.tested_on = {"cpu"};
    record.skipped_checks =
        context.checks == Checks::skip && (!candidate.plan->op.check.empty() || !own.changes.empty());
    judge_changes(results[i].changes, own.changes, context.checks, candidate);
  }
}

// A load finds an op by its record.
void write_staged_record(const Candidate& candidate, const Prefix& staged) {
  write_file(staged.record_file(candidate.record), record_text(candidate.record));
}

enum class Script { on_load, check };

// Empty if the op has no such script, or it cannot be run here.
std::optional<Check> check_to_run(Script script, Candidate& candidate, const AcceptanceContext& context) {
  const Op& op = candidate.plan->op;
  if ((script == Script::check ? op.check : op.on_load).empty()) return std::nullopt;
  Host without_gpus = context.host;
  without_gpus.gpus.clear();
  std::optional<Problem> obstacle = misfit(candidate.record.needs, without_gpus, "");
  if (lacks_driver(context.staged.library(candidate.record), context.machine)) {
    obstacle = {"it calls the NVIDIA driver, and this machine has none", ""};
  }
  if (!obstacle && !context.machine.python.executable.empty()) {
    return check_of(candidate.record, script == Script::check ? std::optional<fs::path>(op.check) : std::nullopt,
                    {context.staged, context.prefix}, context.host);
  }
  candidate.record.skipped_checks |= !obstacle;
  if (script == Script::check) {
    print_remark(fmt::format("note: the check of `{}` is not run, because {}", op.name,
                             obstacle ? obstacle->cause : "--torch gives no Python"));
  }
  return std::nullopt;
}

void run_scripts(Script script, const Candidates& loaded, const AcceptanceContext& context, TestRunner& runner) {
  Candidates candidates;
  std::vector<Check> checks;
  for (Candidate* candidate : loaded) {
    if (const std::optional<Check> check = check_to_run(script, *candidate, context)) {
      candidates.push_back(candidate);
      checks.push_back(*check);
      checks.back().environment = environment_for(context.staged.library(candidate->record), context.machine);
    }
  }
  if (!checks.empty() && script == Script::check) {
    print_progress(fmt::format("running the checks of {} op{}", checks.size(), checks.size() == 1 ? "" : "s"));
  }
  const char* name = script == Script::check ? "check" : "on_load file";
  const std::vector<TestResult> results = runner.check(checks);
  for (size_t i = 0; i < checks.size(); ++i) {
    Candidate& candidate = *candidates[i];
    candidate.log += fmt::format("{}:\n{}\n", name, results[i].output);
    if (!candidate.plan->archs.empty()) append(candidate.record.tested_on, results[i].gpus);
    if (results[i].ok) continue;
    if (failed_for_want_of_a_gpu(checks[i], results[i], candidate.record)) {
      print_warning(
          {fmt::format("`{}` is published unchecked, because its {} needs a GPU", candidate.record.name, name),
           "run `opsbuild verify` on a machine that has one"});
    } else {
      candidate.failure = explain_check(checks[i], results[i]);
      if (script == Script::check) candidate.failure->fix += ". To publish it all the same, pass --no-check";
    }
  }
}

void stage_all(const Candidates& candidates, const AcceptanceContext& context) {
  Strings preloaded;
  for (const Candidate* candidate : candidates) append(preloaded, candidate->plan->op.preloads);
  Stager stager(context.machine, context.work, context.staged, context.checks);
  for (Candidate* candidate : candidates) {
    try {
      stager.stage(*candidate);
      if (!candidate->failure && has_item(preloaded, candidate->record.name))
        write_staged_record(*candidate, context.staged);
    } catch (const ElfError& error) {
      candidate->failure = {fmt::format("what the linker wrote {}", error.what()), "check CXX and the op's link_flags"};
    } catch (const fs::filesystem_error& error) {
      candidate->failure = file_problem(error);
    }
  }
}

}  // namespace

void test_candidates(std::vector<Candidate>& candidates, const AcceptanceContext& context, TestRunner& runner) {
  stage_all(not_failed(candidates), context);
  test_loading(not_failed(candidates), context, runner);
  for (const Candidate* candidate : not_failed(candidates)) write_staged_record(*candidate, context.staged);
  run_scripts(Script::on_load, not_failed(candidates), context, runner);  // an op does not load without it
  if (context.checks == Checks::run) run_scripts(Script::check, not_failed(candidates), context, runner);
  std::vector<Record> passed;
  for (const Candidate* candidate : not_failed(candidates)) passed.push_back(candidate->record);
  for (const Problem& clash : find_clashes(passed, context, runner)) print_warning(clash);
}

}  // namespace opsbuild
