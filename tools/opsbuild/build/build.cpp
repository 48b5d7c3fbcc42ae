#include "build/build.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "build/acceptance.hpp"
#include "build/compile.hpp"
#include "build/remarks.hpp"
#include "build/up_to_date.hpp"
#include "compile/objects.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"
#include "support/private_files.hpp"

namespace opsbuild {
namespace {

void announce_takeover(const std::vector<Record>& before, const Record& record) {
  if (before.empty() || before[0].manifest == record.manifest) return;
  const std::string& earlier = before[0].manifest;
  if (!earlier.empty() && !is_file(earlier)) return;  // it has moved
  print_warning({fmt::format("`{}` replaces the op of that name from {}", record.name,
                             earlier.empty() ? "the bundled manifest" : earlier),
                 "to keep both, rename one or use another --prefix"});
}

void test_and_publish(std::vector<Candidate>& candidates, const AcceptanceContext& context, TestRunner& runner,
                      FileHashes& hashes, BuildResult& result) {
  test_candidates(candidates, context, runner);
  const Prefix& prefix = context.prefix;
  for (Candidate& candidate : candidates) {
    if (candidate.failure) continue;
    const std::vector<Record> before = prefix.read_records(candidate.record.name).records;
    candidate.record.outdates = builds_outdated_by(candidate.record, candidate.plan->op, prefix, hashes);
    publish(context.staged, candidate.record, prefix);
    announce_takeover(before, candidate.record);
    result.built.push_back(candidate.record.name);
    result.records.push_back(candidate.record);
  }
}

// Ops that have failed in the same way share one message, and one series of experiments.
void announce_failures(std::vector<Candidate>& candidates, const Plan& plan, const Machine& machine,
                       const Prefix& prefix, const fs::path& build_dir, Diagnose diagnose) {
  std::vector<std::pair<Problem, Candidate*>> failures;
  const auto record = [&](const Candidate& candidate, const Problem& problem) {
    return record_failure(candidate.plan->op.name, problem, candidate.log + "error: " + problem.cause + "\n", prefix,
                          build_dir);
  };
  for (Candidate& candidate : candidates) {
    if (!candidate.failure) continue;
    failures.emplace_back(*candidate.failure, &candidate);
    record(candidate, *candidate.failure);  // Ctrl-C may end the experiments
  }
  const auto groups = group_by_cause(failures);
  for (size_t i = 1; i < groups.size() && diagnose == Diagnose::by_experiment && groups[0].members[0]->failed_work;
       ++i) {
    print_remark(fmt::format("note: `{}` has failed too: {}", groups[i].members[0]->plan->op.name,
                             first_line(groups[i].problem.cause)));
  }
  for (auto [problem, members] : groups) {
    Strings names;
    for (const Candidate* member : members) names.push_back(member->plan->op.name);
    const std::string context = name_list(names) + " failed to build: ";
    std::optional<FailedWork>& work = members[0]->failed_work;
    if (work && diagnose == Diagnose::by_experiment) {
      work->links = plan.links;
      problem = investigate_aloud(*work, machine, context);
    } else {
      begin_error(context + problem.cause);
    }
    fs::path log;
    std::ranges::reverse(members);
    for (const Candidate* member : members) log = record(*member, problem);
    if (!log.empty()) problem.fix += "; the log is " + log.string();
    end_error(problem.after(context));
  }
}

// Says why each of the others is built.
std::vector<Candidate> find_candidates(const Plan& plan, const Machine& machine, const Prefix& prefix,
                                       const BuildOptions& options, FileHashes& hashes,
                                       const std::function<void(const OpPlan&, const Record&)>& on_current) {
  std::vector<Candidate> candidates;
  for (const OpPlan& op : plan.ops) {
    if (op.skip) continue;
    Currency current = find_current_build(op, prefix, machine, options.checks, hashes);
    const bool lacks_usage =
        options.wants_kernel_usage && current.record && !Remarks(options.build_dir, hashes).has_kernel_usage(op);
    if (options.is_forced || lacks_usage)
      current.reason = lacks_usage ? "the usage of its kernels is not kept" : "--force is set";
    if (current.reason.empty()) {
      on_current(op, *current.record);
      continue;
    }
    print_remark(fmt::format("building `{}`, because {}", op.op.name, current.reason));
    candidates.push_back(
        {.plan = &op, .passed_before = current.has_same_recipe, .is_forced = options.is_forced || lacks_usage});
  }
  return candidates;
}

}  // namespace

BuildResult build_ops(const Plan& plan, const Machine& machine, const Host& host, const Prefix& prefix,
                      const BuildOptions& options) {
  BuildResult result;
  const Observer::Time start = std::chrono::system_clock::now();
  FileHashes hashes;
  std::vector<Candidate> candidates =
      find_candidates(plan, machine, prefix, options, hashes, [&](const OpPlan& op, const Record& record) {
        refresh_record(record, builds_outdated_by(record, op.op, prefix, hashes), prefix);
        result.up_to_date.push_back(op.op.name);
        result.records.push_back(record);
      });

  const auto fail_the_rest = [&](const Problem& problem, const std::optional<FailedWork>& work) {
    for (Candidate& candidate : candidates) {
      if (candidate.failure || has_item(result.built, candidate.plan->op.name)) continue;
      candidate.failure = problem;
      candidate.failed_work = work;
    }
  };
  // The experiments need these too.
  std::optional<ScratchFolder> work;
  std::optional<ScratchFolder> staging;
  std::optional<TestRunner> own_runner;
  TestRunner* runner = nullptr;
  try {
    ScratchFolder::remove_abandoned(folder_for_nvcc(options.build_dir));
    ScratchFolder::remove_abandoned(prefix.staging());
    write_compile_commands(plan, options.build_dir, options.project_commands);
    if (!candidates.empty()) {
      if (machine.ninja.problem) throw Error(*machine.ninja.problem);
      plan.place_files_in(work.emplace(folder_for_nvcc(options.build_dir)).path());
      runner = options.runner ? &options.runner() : &own_runner.emplace(machine, work->path());
      Workplace place(machine,
                      {.build_dir = options.build_dir,
                       .work = work->path(),
                       .jobs = options.jobs,
                       .verbose = options.verbose,
                       .headers = options.headers,
                       .start = start,
                       .on_count = options.on_count},
                      plan.links, hashes);
      result.repairs = compile_candidates(candidates, place);
      std::ranges::for_each(result.repairs, print_warning);
      for (const std::string& note : place.notes) print_remark("note: " + note);
    }
    show_remarks(Remarks(options.build_dir, hashes), plan.ops);
    if (candidates.empty()) return result;
    for (const Candidate& candidate : candidates) result.compiled += candidate.compiled;
    const Prefix staged(staging.emplace(prefix.staging(), Access::as_umask_allows).path());
    test_and_publish(candidates, {machine, host, work->path(), staged, prefix, options.checks, options.build_dir},
                     *runner, hashes, result);
  } catch (const TorchDoesNotLoad& error) {
    fail_the_rest(error.problem(), runner->describe(error));
  } catch (const Error& error) {
    if (error.exit() == Exit::usage) throw;
    fail_the_rest(error.problem(), {});
  } catch (const fs::filesystem_error& error) {
    fail_the_rest(file_problem(error), {});
  }
  const auto needs_room = [](const Candidate& candidate) {
    return candidate.failure && candidate.failure->kind == Kind::disk_full;
  };
  if (std::ranges::any_of(candidates, needs_room)) {  // for the notes of the failures
    own_runner.reset();
    staging.reset();
    work.reset();
  }
  const bool has_failed =
      std::ranges::any_of(candidates, [](const Candidate& each) { return each.failure.has_value(); });
  announce_failures(candidates, plan,
                    has_failed && options.machine_for_experiments ? options.machine_for_experiments() : machine, prefix,
                    options.build_dir, work ? options.diagnose : Diagnose::by_wording);
  for (const Candidate& candidate : candidates) {
    if (candidate.failure) result.failed.push_back(candidate.plan->op.name);
  }
  return result;
}

std::vector<OpPlan> pending_work(const Plan& plan, const Machine& machine, const Prefix& prefix,
                                 const BuildOptions& options) {
  FileHashes hashes;
  ObjectStore store(options.build_dir / "objects", hashes, machine);
  std::set<std::string> listed;  // ops may share an object
  std::vector<OpPlan> pending;
  for (const Candidate& candidate :
       find_candidates(plan, machine, prefix, options, hashes, [](const auto&, const auto&) {})) {
    std::erase_if(pending.emplace_back(*candidate.plan).compiles, [&](const Compile& compile) {
      return !listed.insert(compile.object).second || (!candidate.is_forced && store.has(compile));
    });
  }
  return pending;
}

void prepare_build_dir(const fs::path& folder) {
  for (const fs::path part : {"", "calls", "headers", "logs", "objects", "probes", "toolkits"}) {
    if (!is_taken(folder / part)) make_private_folder(part.empty() ? folder : folder / part);
  }
}

fs::path default_build_dir() {
  fs::path own = users_cache();
  if (own.is_absolute()) make_private_folder(own);
  if (own.is_absolute() && is_folder(own) && access(own.c_str(), W_OK) == 0) return own;

  // Anyone can make a folder of this name, and objects that are found there end up in the ops.
  fs::path shared = temporary_root() / fmt::format("opsbuild-cache-{}", getuid());
  struct stat status {};
  mkdir(shared.c_str(), 0700);
  if (lstat(shared.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == getuid()) return shared;
  throw Error({fmt::format("there is no folder to build in: neither ~/.cache nor {} can be used", shared.string()),
               "name one with --build-dir", Kind::cache_unwritable});
}

}  // namespace opsbuild
