#include "pipeline/reporting.hpp"

#include <fmt/format.h>

#include "prefix/ownership.hpp"
#include "support/console.hpp"
#include "support/hidden.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// A report is of one prefix, but the loader goes on to the next.
void point_to_other_prefixes(Report& report) {
  for (const fs::path& other : searched_prefixes(report.machine)) {
    for (Row& row : report.rows) {
      if (row.status != Status::missing || Prefix(other).read_records(row.name).records.empty()) continue;
      row.problem->cause += fmt::format("; opsbuild.load also searches {}, which has a build", other.string());
      row.problem->fix += fmt::format(", or see that one with `--prefix {}`", shell_quote(other.string()));
    }
  }
}

// A bundled op has a row only because no source was chosen. One that was built, or that failed, is not `missing`.
void mark_unrequested(const Resolution& resolution, std::vector<Row>& rows) {
  const Strings offered = resolution.catalog.is_default ? resolution.catalog.names() : Strings();
  for (Row& row : rows) {
    row.is_unrequested =
        row.status == Status::missing && has_item(offered, row.name) && !has_item(resolution.request.ops, row.name);
  }
}

// The stored report goes wherever the prefix does. So its paths are relative to that, or have no folders.
std::string fit_to_store(const std::string& text, const Report& report) {
  const std::string& options = report.options;
  // A hint repeats these options as they were typed, which may be with relative paths.
  const std::string general = options.empty() ? text : replace_all(text, options, " OPTIONS");
  return elided(hidden_in_text(replace_all(general, report.prefix.native() + "/builds/", "builds/")));
}

void make_fit_to_store(nlohmann::ordered_json& json, const Report& report) {
  if (json.is_string()) json = fit_to_store(json, report);
  if (!json.is_structured()) return;
  for (nlohmann::ordered_json& inner : json) make_fit_to_store(inner, report);
}

}  // namespace

Report make_report(const Resolution& resolution, const NamedPrefix& where) {
  const Machine& machine = resolution.machine;
  const Request& request = resolution.request;
  const Listing listing = list_ops(resolution.catalog, where.prefix, machine, request.ops);
  Report report{.prefix = where.prefix.root(),
                .options = where.options,
                .machine = machine,
                .rows = judge(listing, where, machine, resolution.host),
                .cuda_problem = request.targets.arch_problem ? request.targets.arch_problem : machine.toolkit.problem,
                .source_problem = machine.torch.problem ? std::nullopt : resolution.source_problem};
  report.groups = judge_groups(entry_groups(where.prefix), where, machine, resolution.host);
  add_compatibility(report.rows, listing.ops, {machine, resolution.targets, resolution.libraries});
  mark_unrequested(resolution, report.rows);
  for (Row& row : report.rows) row.applies &= !row.is_done_without();
  if (request.purpose == Purpose::report) point_to_other_prefixes(report);
  return report;
}

void store_report(const Report& report) {
  const auto store = [](const fs::path& file, const std::string& text) {
    if (may_replace_report(file)) return replace_file(file, text);
    print_warning({fmt::format("{} is left as it is, because it is not a report of opsbuild's", file.string()),
                   "move it away, and the next build writes its report there"});
  };
  auto json = nlohmann::ordered_json::parse(report_json(report));
  make_fit_to_store(json, report);
  json["prefix"] = ".";
  const std::string text =
      replace_all(report_text(report, Colours::off), troubleshooting_page(), "docs/troubleshooting.md");
  store(report.prefix / "report.txt", fit_to_store(text, report));
  store(report.prefix / "report.json", json.dump(2) + "\n");
}

Paths searched_prefixes(const Platform& platform) {
  Paths prefixes = variable_paths("OPSBUILD_PREFIX");
  if (!platform.python.site_packages.empty()) prefixes.push_back(platform.python.site_packages / "opsbuild_prefix");
  const fs::path packed = platform.python.loader.parent_path() / "opsbuild_prefix";
  if (packed.is_absolute() && is_folder(packed)) append_new(prefixes, packed);
  return prefixes;
}

}  // namespace opsbuild
