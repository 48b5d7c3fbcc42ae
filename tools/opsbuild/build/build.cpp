#include "build/build.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "build/compile.hpp"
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

void make_and_publish(std::vector<Candidate>& candidates, const Plan& plan, const Machine& machine,
                      const Prefix& prefix, const BuildOptions& options, FileHashes& hashes, Observer::Time start,
                      Strings& published) {
  if (machine.ninja_problem) throw Error(*machine.ninja_problem);
  const ScratchFolder work(folder_for_nvcc(options.build_dir));
  Trials trials(machine, work.path());
  compile_candidates(candidates, plan, machine, {options.build_dir, work.path(), options.jobs, options.verbose, start},
                     hashes);

  const ScratchFolder staging(prefix.staging());
  const Prefix staged(staging.path());
  admit_candidates(candidates, {machine, work.path(), staged, prefix, options.checks}, trials);
  for (Candidate& candidate : candidates) {
    if (candidate.failure) continue;
    const std::vector<Record> before = prefix.read_records(candidate.record.name).records;
    publish(staged, candidate.record, prefix);
    announce_takeover(before, candidate.record);
    published.push_back(candidate.record.name);
  }
}

void announce_failures(const std::vector<Candidate>& candidates, const Prefix& prefix, BuildResult& result) {
  struct Group {
    Problem problem;
    fs::path log;
    Strings ops;
  };
  std::vector<Group> groups;
  std::map<std::string, size_t> by_cause;
  for (const Candidate& candidate : candidates) {
    if (!candidate.failure) continue;
    const std::string& name = candidate.plan->op.name;
    const Problem& problem = *candidate.failure;
    const fs::path log = record_failure(name, problem, candidate.log + "error: " + problem.cause + "\n", prefix);
    const auto [place, is_new] = by_cause.emplace(problem.cause, groups.size());
    if (is_new) groups.push_back({problem, log, {}});
    groups[place->second].ops.push_back(name);
    result.failed.push_back(name);
  }
  for (const Group& group : groups) {
    print_error({fmt::format("{} failed to build: {}", name_list(group.ops), group.problem.cause),
                 group.problem.fix + (group.log.empty() ? "" : "; the log is " + group.log.string())});
  }
}

}  // namespace

BuildResult build_ops(const Plan& plan, const Machine& machine, const Prefix& prefix, const BuildOptions& options) {
  BuildResult result;
  const Observer::Time start = std::chrono::system_clock::now();
  FileHashes hashes;
  std::vector<Candidate> candidates;
  for (const OpPlan& op : plan.ops) {
    if (op.skip) continue;
    if (const std::optional<Record> record = current_record(op, prefix, machine, options.checks, hashes)) {
      reaffirm(*record, prefix);
      result.up_to_date.push_back(op.op.name);
    } else {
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
    if (!candidates.empty()) make_and_publish(candidates, plan, machine, prefix, options, hashes, start, result.built);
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
               "name one with --build-dir"});
}

std::string name_list(const Strings& ops) {
  constexpr size_t kShown = 8;
  Strings quoted;
  for (size_t i = 0; i < std::min(ops.size(), kShown); ++i) quoted.push_back("`" + ops[i] + "`");
  if (ops.size() > kShown) quoted.push_back(fmt::format("{} more", ops.size() - kShown));
  return join_prose(quoted);
}

}  // namespace opsbuild
