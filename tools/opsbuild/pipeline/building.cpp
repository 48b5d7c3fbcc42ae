#include "pipeline/building.hpp"

#include <future>

#include "compile/standard.hpp"
#include "prefix/publish.hpp"

namespace opsbuild {
namespace {

// A runner, with all that it refers to.
struct EarlyRunner {
  EarlyRunner(Platform given, const fs::path& build_dir)
      : platform(std::move(given)), scratch(folder_for_nvcc(build_dir)), runner(platform, scratch.path()) {}

  Platform platform;
  ScratchFolder scratch;
  TestRunner runner;
};

}  // namespace

std::function<TestRunner&()> start_runner_early(const Platform& platform, const Prefix& prefix,
                                                const Request& request) {
  const Strings present = prefix.ops();
  const auto is_present = [&](const std::string& op) { return has_item(present, op); };
  if (!present.empty() && std::ranges::all_of(request.ops, is_present)) return {};
  try {
    const auto early = std::make_shared<EarlyRunner>(platform, request.build_dir);
    return [early]() -> TestRunner& { return early->runner; };
  } catch (const fs::filesystem_error&) {
    return {};  // the probes meet the same fault, and explain it
  }
}

BuildResult build_selection(const Source& source, const Resolution& resolution, const Prefix& prefix,
                            const BuildOptions& options) {
  BuildResult result = build_ops(resolution.plan, resolution.machine, resolution.host, prefix, options);
  // Later reports pass over a bundled op of which the prefix knows nothing.
  for (const OpPlan& op : resolution.plan.ops) {
    if (resolution.catalog.is_default && op.skip && op.applies && prefix.read_records(op.op.name).empty())
      record_skip(op.op.name, *op.skip, prefix);
  }
  source.record_selection(resolution.selection, result.made(), resolution.machine, prefix);
  return result;
}

std::vector<Problem> repair_for_dry_run(Plan& plan, const Machine& machine) {
  std::vector<Problem> warnings;
  if (std::ranges::none_of(plan.ops, &Op::is_call, &OpPlan::op)) return warnings;
  const ScratchFolder work(folder_for_nvcc(temporary_root()));
  plan.place_files_in(work.path());
  for (OpPlan& op : plan.ops) {
    for (const Problem& warning : raise_doubtful_standards(op.compiles, machine, work.path()))
      append_new(warnings, warning);
  }
  return warnings;
}

FinishedBuild build_and_report(const Source& source, const Resolution& resolution, const NamedPrefix& where,
                               BuildOptions options) {
  if (!resolution.has_untested_toolkit) {
    const BuildResult result = build_selection(source, resolution, where.prefix, options);
    return {result, make_report(resolution, where)};
  }
  // The test starts once the compiles leave a core free, or when its result is needed.
  std::shared_future<Resolution> test;
  const auto tested = [&] {
    if (!test.valid())
      test = std::async(std::launch::async, [&] { return with_toolkit_tested(resolution, source, where.prefix); });
    return test;
  };
  int unfinished = 0;
  options.on_count = [&, tell = options.on_count](const std::string& owner, const FileCounts& counts) {
    tell(owner, counts);
    unfinished += counts.planned - counts.cached - counts.compiled;
    if (unfinished < resolution.machine.resources.cores) tested();
  };
  options.machine_for_experiments = [&] { return tested().get().machine; };
  const BuildResult result = build_selection(source, resolution, where.prefix, options);
  return {result, make_report(tested().get(), where)};
}

}  // namespace opsbuild
