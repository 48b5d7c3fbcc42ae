#include "pipeline/checkup.hpp"

#include <fmt/format.h>

namespace opsbuild {
namespace {

InstalledPackages packages_named(const Strings& names, const InstalledPackages& installed, const Python& python) {
  InstalledPackages chosen;
  for (const std::string& name : names) {
    if (const InstalledPackage* package = package_named(installed, name)) {
      if (package_named(chosen, package->name) == nullptr) chosen.push_back(*package);
      continue;
    }
    Strings known;
    for (const InstalledPackage& package : installed) known.push_back(package.name);
    const std::string guess = known.empty() ? "" : nearest(name, known);
    throw usage_error(fmt::format("no package `{}` is installed for {}", name, python.executable.string()),
                      !guess.empty() && is_slip_for(name, guess)
                          ? fmt::format("did you mean `{}`?", guess)
                          : "give the name that `pip list` shows, or another Python with --python");
  }
  return chosen;
}

// An op with no build is not installed. One that an earlier prefix serves is not looked for in this one.
void add_prefix_items(const NamedPrefix& where, const Platform& platform, Checkup& checkup) {
  if (const std::optional<Problem> problem = where.prefix.unreadable())
    checkup.ops.push_back({where.prefix.root(), where.prefix.root(), Status::damaged, problem});
  const auto add = [&](const auto& row) {
    if (row.status == Status::missing || row.status == Status::failed) return;
    const PrefixItem item{row.name, where.prefix.root(), row.status,
                          row.status == Status::ready ? std::nullopt : row.problem};
    const auto earlier = std::ranges::find(checkup.ops, row.name, &PrefixItem::name);
    if (earlier == checkup.ops.end()) {
      checkup.ops.push_back(item);
    } else if (earlier->status != Status::ready && row.status == Status::ready) {
      *earlier = item;
    }
  };
  // With no definitions, since reading those may run a package's code.
  for (const Row& row : judge({where.prefix.ops(), {}}, where, platform, checkup.host)) {
    if (!row.is_done_without()) add(row);
  }
  for (const GroupRow& group : judge_groups(entry_groups(where.prefix), where, platform, checkup.host)) {
    if (!group.is_incidental) add(group);
  }
}

}  // namespace

Checkup check_environment(const Strings& names, const std::vector<NamedPrefix>& prefixes, const Platform& platform,
                          const Host& host, const std::string& options, GpuCodeWanted gpu_code) {
  if (platform.python.problem) throw Error(*platform.python.problem);
  const InstalledPackages installed = find_installed_packages(platform.python);
  const InstalledPackages chosen = names.empty() ? installed : packages_named(names, installed, platform.python);
  Checkup checkup{host, judge_packages(chosen, installed, platform, host, options, gpu_code), {}};
  if (!names.empty()) return checkup;
  std::erase_if(checkup.packages, [](const PackageVerdict& verdict) { return !verdict.is_of_interest(); });
  for (const NamedPrefix& where : prefixes) add_prefix_items(where, platform, checkup);
  return checkup;
}

PackageVerdicts packages_to_report(const Platform& platform, const Host& host, const std::string& options) {
  const InstalledPackages installed = find_installed_packages(platform.python);
  PackageVerdicts verdicts =
      judge_packages(installed, installed, platform, host, options, GpuCodeWanted::to_judge_gpus);
  std::erase_if(verdicts, [](const PackageVerdict& verdict) {
    const bool is_extension =
        verdict.package.is_built_from_source && verdict.uses_torch && verdict.package.name != "torch";
    return !verdict.problem && !is_extension;
  });
  return verdicts;
}

}  // namespace opsbuild
