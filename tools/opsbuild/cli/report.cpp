#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "pipeline/checkup.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

// An op that is named counts for --strict even if it does not apply to this machine.
void keep_named_rows(const Strings& names, const std::string& where, Report& report) {
  Strings known, groups;
  for (const Row& row : report.rows) known.push_back(row.name);
  for (const GroupRow& group : report.groups) groups.push_back(group.name);
  const Strings expanded = with_tools_expanded(names, groups, known);
  append(known, groups);
  const Strings named = checked_names(expanded, known, where);
  const auto is_unnamed = [&](const auto& row) { return !has_item(named, row.name); };
  std::erase_if(report.rows, is_unnamed);
  std::erase_if(report.groups, is_unnamed);
  for (Row& row : report.rows) row.applies = true;
  for (GroupRow& group : report.groups) group.is_incidental = false;
}

}  // namespace

Exit run_report(const Options& options) {
  start_hashing_tools(options);
  const std::unique_ptr<Source> source = chosen_source(options);
  require_replaceable_output(options);
  const Platform platform = probe_platform(options.torch);
  const NamedPrefix where = chosen_prefix(options, platform);
  const Request request = chosen_request(options, *source, platform, Purpose::report);
  const Resolution resolution = resolve(*source, platform, where.prefix, request);
  Report report = make_report(resolution, where);
  const Prebuilder* tool = chosen_prebuilder(options);
  if (tool != nullptr) keep_rows_of(*tool, report);

  // The ops of a prefix that this user may not read cannot be listed, so any name may be one of them.
  for (const std::string& name : where.prefix.unreadable() ? request.ops : Strings()) {
    if (std::ranges::count(report.rows, name, &Row::name) > 0) continue;
    append(report.rows, judge({{name}, {}}, where, platform, resolution.host));
  }
  if (!request.ops.empty() && !resolution.source_problem) {
    keep_named_rows(request.ops,
                    source->known_ops() != nullptr ? "the manifest or the prefix" : resolution.catalog.description,
                    report);
  }
  // Whoever names a prefix or a source expects ops there, whatever else is installed.
  const bool names_a_prefix = !options.prefix.empty() || !variable("OPSBUILD_PREFIX").empty();
  report.counts_built_packages = !report.has_ops() && resolution.catalog.is_default && !names_a_prefix;
  if (request.ops.empty()) report.packages = packages_to_report(platform, resolution.host, python_option(options));
  show_report(report, options);
  if (!options.strict) return Exit::good;
  if (resolution.source_problem) throw Error(*resolution.source_problem);
  if (report.groups.empty() && tool != nullptr) {
    throw Error({fmt::format("nothing is ready, because {} holds nothing of {}'s", report.prefix.string(), tool->name),
                 fmt::format("run `opsbuild build --from {}{}`, or record a job with `opsbuild run`", tool->name,
                             where.options)});
  }
  if (report.is_empty()) {
    throw Error({fmt::format("nothing is ready, because {} holds no ops", report.prefix.string()),
                 "install the pack, name the prefix in OPSBUILD_PREFIX, or run `opsbuild build`"});
  }

  Strings not_ready;
  for (const Row& row : report.rows) {
    if (row.applies && !row.is_unrequested && row.status != Status::ready) not_ready.push_back(row.name);
  }
  for (const GroupRow& group : report.groups) {
    if (!group.is_incidental && group.status != Status::ready) not_ready.push_back(group.name);
  }
  for (const PackageVerdict& verdict : report.packages) {
    if (verdict.problem && report.counts(verdict)) not_ready.push_back(verdict.package.name);
  }
  if (not_ready.empty()) return Exit::good;
  print_error({fmt::format("{} {} not ready", name_list(not_ready), not_ready.size() == 1 ? "is" : "are"),
               "the report gives the reason and the fix for each"});
  return Exit::failed;
}

}  // namespace opsbuild
