#include "build/build.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "build/acceptance.hpp"
#include "build/compile.hpp"
#include "build/up_to_date.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"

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
                      Strings& published) {
  test_candidates(candidates, context, runner);
  const Prefix& prefix = context.prefix;
  for (Candidate& candidate : candidates) {
    if (candidate.failure) continue;
    const std::vector<Record> before = prefix.read_records(candidate.record.name).records;
    publish(context.staged, candidate.record, prefix);
    announce_takeover(before, candidate.record);
    published.push_back(candidate.record.name);
  }
}

void announce_failures(const std::vector<Candidate>& candidates, const Prefix& prefix, BuildResult& result) {
  std::vector<std::pair<Problem, std::string>> failures;
  std::map<std::string, fs::path> logs;
  for (const Candidate& candidate : candidates) {
    if (!candidate.failure) continue;
    const std::string& name = candidate.plan->op.name;
    const Problem& problem = *candidate.failure;
    logs[name] = record_failure(name, problem, candidate.log + "error: " + problem.cause + "\n", prefix);
    failures.emplace_back(problem, name);
    result.failed.push_back(name);
  }
  for (const auto& [problem, ops] : group_by_cause(failures)) {
    Problem told = problem.after(name_list(ops) + " failed to build: ");
    if (const fs::path& log = logs.at(ops.front()); !log.empty()) told.fix += "; the log is " + log.string();
    print_error(told);
  }
}

}  // namespace

BuildResult build_ops(const Plan& plan, const Machine& machine, const Host& host, const Prefix& prefix,
                      const BuildOptions& options) {
  BuildResult result;
  const Observer::Time start = std::chrono::system_clock::now();
  FileHashes hashes;
  std::vector<Candidate> candidates;
  for (const OpPlan& op : plan.ops) {
    if (op.skip) continue;
    const Currency current = find_current_build(op, prefix, machine, options.checks, hashes);
    if (current.record) {
      refresh_record(*current.record, prefix);
      result.up_to_date.push_back(op.op.name);
    } else {
      if (options.verbose) print_note(fmt::format("building `{}`, because {}", op.op.name, current.reason));
      candidates.push_back({&op});
    }
  }

  const auto fail_the_rest = [&](const Problem& problem) {
    for (Candidate& candidate : candidates) {
      if (!candidate.failure && !has_item(result.built, candidate.plan->op.name)) candidate.failure = problem;
    }
  };
  try {
    ScratchFolder::remove_abandoned(folder_for_nvcc(options.build_dir));
    ScratchFolder::remove_abandoned(prefix.staging());
    write_compile_commands(plan, options.build_dir);
    if (candidates.empty()) return result;
    if (machine.ninja.problem) throw Error(*machine.ninja.problem);
    const ScratchFolder work(folder_for_nvcc(options.build_dir));
    TestRunner runner(machine, work.path());
    compile_candidates(candidates, plan, machine,
                       {options.build_dir, work.path(), options.jobs, options.verbose, start}, hashes);
    for (const Candidate& candidate : candidates) result.compiled += candidate.compiled;
    const ScratchFolder staging(prefix.staging());
    const Prefix staged(staging.path());
    test_and_publish(candidates, {machine, host, work.path(), staged, prefix, options.checks, options.build_dir},
                     runner, result.built);
  } catch (const Error& error) {
    if (error.exit() == Exit::usage) throw;
    fail_the_rest(error.problem());
  } catch (const fs::filesystem_error& error) {
    fail_the_rest(file_problem(error));
  }
  announce_failures(candidates, prefix, result);
  return result;
}

fs::path default_build_dir() {
  const std::string cache = variable("XDG_CACHE_HOME");
  fs::path own = cache.empty() ? fs::path(variable("HOME")) / ".cache/opsbuild" : fs::path(cache) / "opsbuild";
  std::error_code error;
  if (own.is_absolute()) fs::create_directories(own, error);
  if (own.is_absolute() && !error && access(own.c_str(), W_OK) == 0) return own;

  // Anyone can make a folder of this name, and objects that are found there end up in the ops.
  fs::path shared = temporary_root() / fmt::format("opsbuild-cache-{}", getuid());
  struct stat status {};
  mkdir(shared.c_str(), 0700);
  if (lstat(shared.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == getuid()) return shared;
  throw Error({fmt::format("there is no folder to build in: neither ~/.cache nor {} can be used", shared.string()),
               "name one with --build-dir", Kind::cache_unwritable});
}

}  // namespace opsbuild
