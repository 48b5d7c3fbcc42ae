#include "prefix/merge.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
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
  if (source.ops().empty() && entry_groups(source).empty()) {
    throw usage_error(fmt::format("{} is not a prefix that holds ops", source.root().string()),
                      "name a folder that `opsbuild build --prefix` has filled");
  }
  return source;
}

}  // namespace

Exit run_merge(const Options& options) {
  const FixedSource manifest(chosen_manifest(options));
  const Platform platform = probe_platform(options.torch);
  const NamedPrefix where = required_prefix(options, platform);
  std::vector<Prefix> sources;
  sources.reserve(options.sources.size());
  for (const std::string& name : options.sources) sources.push_back(source_prefix(name, where.prefix));
  if (!options.dry_run) {
    require_usable(where.prefix);
    ScratchFolder::remove_abandoned(where.prefix.staging());
  }

  const Merged merged = merge_prefixes(sources, where.prefix, options.dry_run ? Effect::pretend : Effect::apply);
  const char* verb = options.dry_run ? "would publish" : "published";
  for (const std::string& build : merged.published) print_data(fmt::format("{} {}\n", verb, build));
  for (const Problem& warning : merged.warnings) print_warning(warning);
  for (const Problem& error : merged.errors) print_error(error);
  if (!options.dry_run) {
    const Report report = current_report(options, manifest, platform, where);
    store_report(report);
    for (const Row& row : report.rows) {
      announce_leftovers(row);
      if (row.is_stale_here) print_warning(row.stale_variant->after(fmt::format("`{}` is stale: ", row.name)));
    }
  }
  print_note(fmt::format("{} {} build{} in {}; {} there already", verb, merged.published.size(),
                         merged.published.size() == 1 ? "" : "s", where.prefix.root().string(), merged.unchanged));
  return merged.errors.empty() ? Exit::good : Exit::failed;
}

}  // namespace opsbuild
