#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "prefix/ownership.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"

namespace opsbuild {

Exit run_remove(const Options& options) {
  const FixedSource manifest(chosen_manifest(options));
  const Platform platform = probe_platform(options.torch);
  const NamedPrefix where = required_prefix(options, platform);
  refuse_users_folder(where.prefix);
  if (const std::optional<Problem> problem = where.prefix.unreadable()) throw Error(*problem);
  const Strings names =
      checked_names(typed_names(options), where.prefix.ops(), "the prefix " + where.prefix.root().string());
  for (const std::string& name : names) {
    if (!options.dry_run) withdraw(name, where.prefix);
    print_data(fmt::format("{} {}\n", options.dry_run ? "would remove" : "removed", name));
  }
  if (options.dry_run) return Exit::good;
  store_report(current_report(options, manifest, platform, where));
  print_note("note: running jobs keep what they have loaded; `opsbuild prune` deletes the files later");
  return Exit::good;
}

}  // namespace opsbuild
