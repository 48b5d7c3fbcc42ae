#include "cli/fix.hpp"

#include <fmt/format.h>

#include "packages/fixes.hpp"
#include "repair/repair.hpp"
#include "repair/swap.hpp"
#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

std::string release_name(const InstalledPackage& package) {
  return fmt::format("`{}` {}", package.name, package.version);
}

// A library with no note of its torch may have all its symbols, and still assume another torch's layouts.
PackageVerdicts with_forced_repairs(PackageVerdicts verdicts, const Options& options) {
  for (PackageVerdict& verdict : verdicts) {
    // A new build may well link the library that this machine has in place of the missing one.
    if (!options.force || (verdict.problem && verdict.remedy != Remedy::change_the_rest)) continue;
    const bool is_ours_to_build = verdict.package.installer != "conda" && verdict.package.name != "torch";
    verdict.problem = {"--force is given", is_ours_to_build ? package_rebuild_command(verdict.package, "")
                                                            : "install it again with its own installer"};
    verdict.remedy = Remedy::rebuild;
  }
  return verdicts;
}

// It prints the refusal, if there is one.
RepairPlan chosen_plan(const PackageVerdict& verdict, const Options& options, const Platform& platform,
                       const Host& host) {
  RepairPlan plan = plan_repair(verdict, platform, host, !(options.wheels + variable("OPSBUILD_WHEELS")).empty());
  if (options.no_cuda || !(options.arch + variable("TORCH_CUDA_ARCH_LIST")).empty()) plan.archs.clear();
  if (plan.refusal) print_error(plan.refusal->after(release_name(verdict.package) + " cannot be rebuilt: "));
  return plan;
}

std::string plan_text(const InstalledPackage& package, const RepairPlan& plan) {
  return fmt::format("{} from {}{}", release_name(package), plan.origin,
                     plan.archs.empty() ? "" : ", for GPUs " + join(arch_texts(plan.archs), " "));
}

// Returns whether it has worked.
bool repair_aloud(const PackageVerdict& verdict, const RepairPlan& plan, Options options, const Platform& platform,
                  const Host& host) {
  print_note(fmt::format("opsbuild: {} {}, because {}", plan.may_be_ready_made ? "reinstalling" : "rebuilding",
                         plan_text(verdict.package, plan), verdict.problem.value_or(Problem()).cause));
  options.ops.clear();
  options.torch.python = platform.python.executable;
  if (!plan.archs.empty()) options.arch = join(arch_texts(plan.archs), ";");
  const Repair repair =
      repair_package(verdict, plan, platform, host, [&] { return chosen_session(options, Builds::taken_over); });
  for (const std::string& note : repair.tally.repairs) print_note("note: " + note);
  for (const Problem& warning : repair.tally.warnings) print_warning(warning);
  for (const std::string& line : repair.tally.lines) print_note("opsbuild: " + line);
  const std::string name = release_name(verdict.package);
  if (repair.stop_signal != 0) {
    print_note(fmt::format("interrupted; {} is as it was", name));
    die_of(repair.stop_signal);
  }
  repair.failure ? print_error(repair.failure->after(name + " is left as it was: "))
                 : print_note(fmt::format("opsbuild: repaired {}", name));
  return !repair.failure;
}

}  // namespace

void finish_killed_repairs(const Python& python) {
  for (const fs::path& folder : python.search_path) {
    if (Swap::is_unfinished(folder)) const Swap swap(folder);
  }
}

Exit show_repairs(const PackageVerdicts& verdicts, const Options& options, const Platform& platform, const Host& host) {
  Exit exit = Exit::good;
  Json repairs = Json::array();
  for (const PackageVerdict& verdict : in_order_of_repair(with_forced_repairs(verdicts, options))) {
    const InstalledPackage& package = verdict.package;
    const RepairPlan plan = chosen_plan(verdict, options, platform, host);
    if (plan.refusal) exit = Exit::failed;
    if (!plan.refusal && !options.json)
      print_data(
          fmt::format("would {} {}\n", plan.may_be_ready_made ? "reinstall" : "rebuild", plan_text(package, plan)));
    repairs.push_back(with_problem<Json>({{"name", package.name},
                                          {"version", package.version},
                                          {"origin", plan.origin},
                                          {"gpu_archs", arch_texts(plan.archs)}},
                                         plan.refusal));
  }
  if (repairs.empty()) print_note("no package needs a repair");
  if (options.json) print_data(to_text({{"schema", 1}, {"repairs", repairs}}));
  return exit;
}

Exit repair_packages(const PackageVerdicts& verdicts, const Options& options, const Platform& platform,
                     const Host& host) {
  Exit exit = Exit::good;
  for (const PackageVerdict& earlier : in_order_of_repair(with_forced_repairs(verdicts, options))) {
    // It may have failed only through a package that is mended by now.
    const InstalledPackages installed = find_installed_packages(platform.python);
    const PackageVerdict verdict = with_forced_repairs(
        judge_packages({earlier.package}, installed, platform, host, python_option(options)), options)[0];
    if (!verdict.problem) continue;
    const RepairPlan plan = chosen_plan(verdict, options, platform, host);
    if (plan.refusal || !repair_aloud(verdict, plan, options, platform, host)) exit = Exit::failed;
  }
  return exit;
}

}  // namespace opsbuild
