#include <fmt/format.h>

#include "cli/commands.hpp"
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
  const std::string arch = clean_value(options.arch);
  const Archs archs = arch.empty() || lowercase(arch) == "native" ? Archs() : parse_arch_list(arch, "--arch");
  const Platform platform = probe_platform(options.torch);
  const Checkup checkup = check_environment(options.ops, prefixes_to_check(options, platform), platform,
                                            host_with_gpus(platform, archs), python_option(options));
  print_data(options.json ? checkup_json(checkup)
                          : checkup_text(checkup, takes_colour(stdout) ? Colours::on : Colours::off));
  const Strings broken = checkup.broken();
  if (broken.empty()) return Exit::good;
  print_error(
      {fmt::format("{} cannot work here", name_list(broken)), "the report gives the reason and the fix for each"});
  return Exit::failed;
}

}  // namespace opsbuild
