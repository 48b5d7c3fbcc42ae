#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/fix.hpp"
#include "pipeline/checkup.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

// The one that is named, or else all that a job would search.
std::vector<NamedPrefix> prefixes_to_check(Options options, const Platform& platform) {
  std::vector<NamedPrefix> prefixes;
  for (const fs::path& root : options.prefix.empty() ? searched_prefixes(platform) : Paths{options.prefix}) {
    options.prefix = root;
    prefixes.push_back(chosen_prefix(options, platform));
  }
  return prefixes;
}

}  // namespace

Exit run_doctor(const Options& options) {
  const Platform platform = probe_platform(options.torch);
  const Host host = chosen_host(options, platform);
  const auto check = [&] {
    return check_environment(options.ops, prefixes_to_check(options, platform), platform, host, python_option(options),
                             options.json ? GpuCodeWanted::always : GpuCodeWanted::to_judge_gpus);
  };
  if (options.dry_run) return show_repairs(check().packages, options, platform, host);
  Exit repairs = Exit::good;
  if (options.fix) {
    finish_killed_repairs(platform.python);
    repairs = repair_packages(check().packages, options, platform, host);
  }
  const Checkup checkup = check();
  print_data(options.json ? checkup_json(checkup)
                          : checkup_text(checkup, takes_colour(stdout) ? Colours::on : Colours::off));
  if (repairs != Exit::good) return repairs;  // each has had its error
  const Strings broken = checkup.broken();
  if (broken.empty()) return Exit::good;
  print_error(
      {fmt::format("{} cannot work here", name_list(broken)), "the report gives the reason and the fix for each"});
  return Exit::failed;
}

}  // namespace opsbuild
