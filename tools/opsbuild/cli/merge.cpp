#include "prefix/merge.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

Prefix source_prefix(const std::string& name, const Prefix& destination) {
  Prefix source(user_path(name));
  if (const std::optional<Problem> problem = source.unreadable()) throw Error(*problem);
  if (resolved(source.root()) == resolved(destination.root())) {
    throw usage_error(fmt::format("{} is the prefix that is merged into", source.root().string()),
                      "name that one with --prefix, and the others before it");
  }
  if (source.ops().empty()) {
    throw usage_error(fmt::format("{} is not a prefix that holds ops", source.root().string()),
                      "name a folder that `opsbuild build --prefix` has filled");
  }
  return source;
}

}  // namespace

Exit run_merge(const Options& options) {
  const Manifest manifest = chosen_manifest(options);
  const Machine machine = probe_host(options.target);
  const Site site = required_site(options, machine);
  std::vector<Prefix> sources;
  sources.reserve(options.sources.size());
  for (const std::string& name : options.sources) sources.push_back(source_prefix(name, site.prefix));
  if (!options.dry_run) {
    require_usable(site.prefix);
    ScratchFolder::remove_abandoned(site.prefix.staging());
  }

  const Merged merged = merge_prefixes(sources, site.prefix, options.dry_run ? Effect::pretend : Effect::apply);
  const char* verb = options.dry_run ? "would publish" : "published";
  for (const std::string& build : merged.published) print_data(fmt::format("{} {}\n", verb, build));
  for (const Problem& warning : merged.warnings) print_warning(warning);
  for (const Problem& error : merged.errors) print_error(error);
  if (!options.dry_run) {
    const Report report = survey(options, manifest, site, machine);
    store_report(report);
    for (const Row& row : report.rows) {
      announce_leftovers(row);
      if (row.is_stale_here)
        print_warning({fmt::format("`{}` is stale: {}", row.name, row.stale_variant->cause), row.stale_variant->fix});
    }
  }
  print_note(fmt::format("{} {} build{} in {}; {} there already", verb, merged.published.size(),
                         merged.published.size() == 1 ? "" : "s", site.prefix.root().string(), merged.unchanged));
  return merged.errors.empty() ? Exit::good : Exit::failed;
}

}  // namespace opsbuild
