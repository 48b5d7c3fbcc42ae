#include <fmt/format.h>

#include "cli/commands.hpp"
#include "prefix/ownership.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"

namespace opsbuild {

Exit run_remove(const Options& options) {
  const Manifest manifest = chosen_manifest(options);
  const Machine machine = probe_host(options.target);
  const Site site = required_site(options, machine);
  refuse_users_folder(site.prefix);
  if (const std::optional<Problem> problem = site.prefix.unreadable()) throw Error(*problem);
  const Strings names = named_ops(options, site.prefix.ops(), "the prefix " + site.prefix.root().string());
  for (const std::string& name : names) {
    if (!options.dry_run) withdraw(name, site.prefix);
    print_data(fmt::format("{} {}\n", options.dry_run ? "would remove" : "removed", name));
  }
  if (options.dry_run) return Exit::good;
  store_report(survey(options, manifest, site, machine));
  print_note("note: running jobs keep what they have loaded; `opsbuild prune` deletes the files later");
  return Exit::good;
}

}  // namespace opsbuild
