#include "cli/prebuild.hpp"

#include <fmt/format.h>

#include <chrono>

#include "cli/report_output.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

void refuse_options_for_ops(const Options& options, const Prebuilder& tool) {
  for (const auto& [is_given, name] : {std::pair{options.substitute, "--substitute"},
                                       {options.no_cuda, "--no-cuda"},
                                       {options.no_check, "--no-check"},
                                       {options.pending, "--pending"},
                                       {options.debug, "--debug"},
                                       {options.kernel_usage, "--kernel-usage"},
                                       {options.compile_commands, "--compile-commands"}}) {
    if (is_given) throw usage_error(fmt::format("{} does not apply to --from {}", name, tool.name), "leave it out");
  }
}

Exit announce_prebuild(const Tally& tally) {
  for (const std::string& repair : tally.repairs) print_note("note: " + repair);
  for (const Problem& warning : tally.warnings) print_warning(warning);
  for (const Problem& defect : tally.defects) print_error(defect);
  for (const auto& [problem, names] : group_by_cause(tally.failures))
    print_error(has_item(names, "") ? problem : problem.after(name_list(names) + " failed to build: "));
  return tally.failures.empty() && tally.defects.empty() ? Exit::good : Exit::failed;
}

}  // namespace

Exit run_prebuild(const Options& options, const Prebuilder& tool) {
  const auto start = std::chrono::steady_clock::now();
  refuse_options_for_ops(options, tool);
  require_replaceable_output(options);
  const Platform platform = probe_platform(options.torch);
  if (platform.torch.problem) throw Error(*platform.torch.problem);
  const NamedPrefix where = required_prefix(options, platform);
  if (!options.dry_run) require_usable(where.prefix);

  const std::unique_ptr<Session> session = chosen_session(options, platform, tool);
  Tally tally = prebuild(*session, tool, typed_names(options));
  if (options.dry_run && tally.failures.empty()) {
    if (tally.plan.empty()) print_remark("nothing would be built");
    show_planned(tally.plan, options);
  }
  const Exit exit = announce_prebuild(tally);
  if (options.dry_run) return exit;

  Report report = current_report(options, FixedSource({}), platform, where);
  store_report(report);
  keep_rows_of(tool, report);
  options.quiet && !options.json ? write_output(report, options) : show_report(report, options);
  if (exit == Exit::good) announce_if_not_loadable(platform, where.prefix.root());
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (!tally.lines.empty()) print_remark(fmt::format("{} in {:.1f} s", join(tally.lines, "; "), elapsed.count()));
  return exit;
}

bool add_incidental_entries(const Options& options, const Machine& machine, const Prefix& prefix) {
  // A fault of the toolchain has been told of already, and a new session would repeat it.
  if (!machine.cuda_wanted || machine.compiler.problem || machine.ninja.problem) return false;
  const std::vector<Prebuilder> tools = lacking_incidental_entries(machine, prefix);
  for (const Prebuilder& tool : tools) {
    try {
      prebuild_incidental(*chosen_session(options, machine, tool), tool);
    } catch (const std::exception&) {
      // The note below covers it.
    }
    print_remark(
        lacks_incidental_entry(tool, machine, prefix)
            ? fmt::format("note: `{}` could not be built, so a job that uses {} will compile it; "
                          "`opsbuild build --from {}{}` says why",
                          tool.incidental_group, tool.name, tool.name, chosen_prefix(options, machine).options)
            : fmt::format("note: `{}` was built too, so that no job has to compile it", tool.incidental_group));
  }
  return !tools.empty();
}

}  // namespace opsbuild
