#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "prefix/entry_upkeep.hpp"
#include "prefix/ownership.hpp"
#include "support/console.hpp"

namespace opsbuild {

Exit run_remove(const Options& options) {
  const FixedSource manifest(chosen_manifest(options));
  const Platform platform = probe_platform(options.torch);
  const NamedPrefix where = required_prefix(options, platform);
  refuse_users_folder(where.prefix);
  if (const std::optional<Problem> problem = where.prefix.unreadable()) throw Error(*problem);
  const Strings groups = entry_groups(where.prefix);
  Strings known = where.prefix.ops();
  const Strings typed = with_tools_expanded(typed_names(options), groups, known);
  append(known, groups);
  for (const std::string& name : checked_names(typed, known, "the prefix " + where.prefix.root().string())) {
    if (!options.dry_run) has_item(groups, name) ? withdraw_group(name, where.prefix) : withdraw(name, where.prefix);
    print_data(fmt::format("{} {}\n", options.dry_run ? "would remove" : "removed", name));
  }
  if (options.dry_run) return Exit::good;
  store_report(current_report(options, manifest, platform, where));
  print_note("note: running jobs keep what they have loaded; `opsbuild prune` deletes the files later");
  return Exit::good;
}

}  // namespace opsbuild
