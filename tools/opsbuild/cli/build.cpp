#include <fmt/format.h>

#include <chrono>
#include <set>

#include "cli/commands.hpp"
#include "cli/prebuild.hpp"
#include "cli/report_output.hpp"
#include "pipeline/building.hpp"
#include "pipeline/skips.hpp"
#include "plan/listing.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

bool is_bare(const Options& options) {
  return options.manifest.empty() && options.from.empty() && options.ops.empty();
}

// Returns `failed` if any of them fails the build.
Exit announce_skips(const Resolution& resolution, const Options& options) {
  const std::vector<Skip> skips =
      find_skips(resolution.plan, resolution.request, options.strict ? Strictness::strict : Strictness::usual);
  for (const Skip& skip : skips) skip.fails ? print_error(skip.problem) : print_warning(skip.problem);
  return std::ranges::any_of(skips, &Skip::fails) ? Exit::failed : Exit::good;
}

void announce_targets(const Resolution& resolution) {
  if (std::optional<Problem> problem = resolution.machine.driver.problem) {
    problem->cause += "; going on as with no GPU";
    print_warning(*problem);
  }
  if (!resolution.plan.note.empty()) print_remark("note: " + resolution.plan.note);
  for (const Problem& warning : resolution.plan.warnings) print_warning(warning);
}

// Warns where an op was built but a script on this machine would not get it. The exit status does not show that, since
// the op may well be meant for other machines.
void announce_what_a_load_would_meet(const Report& report, const BuildResult& result) {
  const Strings names = result.made();
  const std::set<std::string> made(names.begin(), names.end());
  const Machine& machine = report.machine;
  for (const Row& row : report.rows) {
    const bool chosen_cpu_only = row.record && row.record->cuda_left_out && row.status == Status::mismatch;
    if (made.contains(row.name) || row.orphan) announce_leftovers(row);
    const bool only_others_are_stale = row.status == Status::stale && !row.is_stale_here && !row.library.empty();
    if (!made.contains(row.name) || !row.problem || chosen_cpu_only || only_others_are_stale) continue;
    const bool would_load = row.status == Status::stale && !row.library.empty();
    print_warning(row.problem->after(
        fmt::format("`{}` is built, but a load here would {}: ", row.name, would_load ? "get a stale build" : "fail")));
  }
  if (made.empty() || machine.python.executable.empty()) return;
  announce_if_not_loadable(machine, report.prefix);
}

std::string summary(const BuildResult& result, size_t selected, std::chrono::duration<double> elapsed) {
  const size_t skipped = selected - result.built.size() - result.up_to_date.size() - result.failed.size();
  Strings parts;
  for (const auto& [count, word] : {std::pair{result.built.size(), "built"},
                                    {result.up_to_date.size(), "up to date"},
                                    {skipped, "skipped"},
                                    {result.failed.size(), "failed"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, word));
  }
  return fmt::format("{} in {:.1f} s", join(parts, ", "), elapsed.count());
}

// Returns whether the report was printed.
bool store_and_show(const FinishedBuild& build, const Options& options) {
  try {
    store_report(build.report);
  } catch (const fs::filesystem_error& error) {
    if (build.result.failed.empty()) {
      show_report(build.report, options);  // with the prefix full, this is the only copy
      throw;
    }
    print_warning({"the prefix keeps its earlier report: " + error.code().message(), "use the one printed here"});
    show_report(build.report, options);
    return true;
  }
  const bool is_idle = build.result.built.empty() && build.result.failed.empty() && !build.result.up_to_date.empty();
  const bool is_printed = options.json || !(options.quiet || (is_idle && is_terminal(stdout)));
  is_printed ? show_report(build.report, options) : write_output(build.report, options);
  return is_printed;
}

Exit run_dry(Resolution resolution, const Prefix& prefix, const Options& options) {
  if (resolution.source_problem) throw Error(*resolution.source_problem);
  append(resolution.plan.warnings, repair_for_dry_run(resolution.plan, resolution.machine));
  announce_targets(resolution);
  Json ops = Json::array();
  const Plan& plan = resolution.plan;
  const std::vector<OpPlan> shown = options.pending ? pending_work(plan, resolution.machine, prefix,
                                                                   chosen_build_options(options, resolution.request))
                                                    : plan.ops;
  for (const OpPlan& op : shown) ops.push_back(planned_entry(op));
  if (shown.empty()) print_remark("nothing would be built");
  show_planned(ops, options);
  return announce_skips(resolution, options);
}

}  // namespace

Exit run_build(const Options& options) {
  if (const Prebuilder* tool = chosen_prebuilder(options)) return run_prebuild(options, *tool);
  const auto start = std::chrono::steady_clock::now();
  start_hashing_tools(options);
  const std::unique_ptr<Source> source = chosen_source(options);
  // A wrong name is refused before any probe, where the source's ops are known so early.
  if (const Catalog* known = source->known_ops()) select_ops(*known, full_names(options, *source), Substitutes::none);
  if (is_bare(options) && is_file("ops.toml")) {
    print_remark(
        "note: these are the bundled ops; for this folder's, add `--manifest ops.toml`, or run `export "
        "OPSBUILD_MANIFEST=$PWD/ops.toml`");
  }
  BuildOptions how = chosen_build_options(options, {});
  require_replaceable_output(options);
  const Platform platform = probe_platform(options.torch);
  Request request = chosen_request(options, *source, platform, options.dry_run ? Purpose::dry_run : Purpose::build);
  const NamedPrefix where = required_prefix(options, platform);
  if (platform.torch.problem) {
    // With no torch, a default prefix would be litter in a Python that is most likely the wrong one.
    if (!options.dry_run && (!options.prefix.empty() || is_folder(where.prefix.root()))) {
      require_usable(where.prefix);
      store_report(current_report(options, *source, platform, where));
    }
    throw Error(*platform.torch.problem);
  }
  if (options.dry_run) return run_dry(resolve(*source, platform, where.prefix, request), where.prefix, options);

  require_usable(where.prefix);
  request.build_dir = how.build_dir = chosen_build_dir(options);
  const FileLock turn(where.prefix.root() / ".build.lock",
                      [] { print_note("waiting for another build of this prefix"); });
  how.runner = start_runner_early(platform, where.prefix, request);
  if (how.runner) request.run_script = [&](const Command& command) { return how.runner().run_script(command); };
  request.may_put_off_toolkit_test = how.runner != nullptr;  // there is something to build meanwhile
  const Resolution resolution = resolve(*source, platform, where.prefix, request);
  if (resolution.source_problem) {
    store_report(make_report(resolution, where));
    throw Error(*resolution.source_problem);
  }
  announce_targets(resolution);
  const Exit exit_for_skips = announce_skips(resolution, options);
  if (is_bare(options)) add_incidental_entries(options, resolution.machine, where.prefix);

  const FinishedBuild build = build_and_report(*source, resolution, where, how);
  const bool is_printed = store_and_show(build, options);
  announce_what_a_load_would_meet(build.report, build.result);
  print_remark(summary(build.result, resolution.plan.ops.size(), std::chrono::steady_clock::now() - start) +
               (is_printed ? "" : "; the report is in " + (where.prefix.root() / "report.txt").string()));
  return build.result.failed.empty() ? exit_for_skips : Exit::failed;
}

}  // namespace opsbuild
