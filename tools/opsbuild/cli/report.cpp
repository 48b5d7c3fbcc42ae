#include <fmt/format.h>

#include <cstring>

#include "build/build.hpp"
#include "cli/commands.hpp"
#include "cli/selection.hpp"
#include "prefix/ownership.hpp"
#include "support/console.hpp"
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

void keep_named_rows(const Options& options, std::vector<Row>& rows) {
  Strings known;
  for (const Row& row : rows) known.push_back(row.name);
  const Strings named = named_ops(options, known, options.from.empty() ? "the manifest or the prefix" : "DeepSpeed");
  std::erase_if(rows, [&](const Row& row) { return !has_item(named, row.name); });
  for (Row& row : rows) row.applies = true;
}

}  // namespace

Report make_report(const Listing& listing, const Site& site, const Machine& machine, const PlanOptions& plan_options) {
  Report report{site.prefix.root(), machine, judge(listing, site, machine)};
  add_compatibility(report.rows, make_plan(listing.ops, machine, plan_options), machine);
  return report;
}

Report survey(const Options& options, Manifest manifest, const Site& site, Machine machine) {
  Listing listing = list_ops(manifest, site.prefix, machine);
  probe_toolchain({options.no_cuda, {options.cuda_home, false, {}}, temporary_root()}, listing.ops, machine);
  PlanOptions plan_options;
  try {
    plan_options = chosen_plan_options(options, machine);
  } catch (const Error& error) {
    if (!options.arch.empty()) throw;
    machine.toolkit.problem = error.problem();  // TORCH_CUDA_ARCH_LIST is a fact about the machine, like any other
  }
  if (!options.from.empty() && !machine.torch.problem) {
    try {
      manifest = deepspeed_manifest(options, plan_options, site.prefix, Writing::none, machine);
      listing = list_ops(manifest, site.prefix, machine);
    } catch (const Error& error) {
      if (error.exit() == Exit::usage) throw;
      machine.deepspeed.problem = error.problem();
    }
  }
  Report report = make_report(listing, site, machine, plan_options);
  point_to_other_prefixes(report);
  return report;
}

void store_report(const Report& report) {
  const auto store = [](const fs::path& file, const std::string& text) {
    if (may_replace_report(file)) return replace_file(file, text);
    print_warning({fmt::format("{} is left as it is, because it is not a report of opsbuild's", file.string()),
                   "move it away, and the next build writes its report there"});
  };
  store(report.prefix / "report.txt", report_text(report, Colours::off));
  store(report.prefix / "report.json", report_json(report));
}

void announce_leftovers(const Row& row) {
  for (const std::optional<Problem>& problem : {row.is_stale_here ? std::nullopt : row.stale_variant, row.orphan}) {
    if (problem)
      print_warning({fmt::format("`{}` {}", row.name, problem->cause.substr(std::strlen("it "))), problem->fix});
  }
}

void require_replaceable_output(const Options& options) {
  if (options.output.empty()) return;
  const fs::path file = user_path(options.output);
  if (!is_file(file) || is_standard_stream(file) || may_replace_report(file)) return;
  throw usage_error(fmt::format("{} exists, and is not a report of opsbuild's", file.string()),
                    "name another file with -o, or delete that one");
}

void show_report(const Report& report, const Options& options) {
  const Colours colours = takes_colour(stdout) ? Colours::on : Colours::off;
  print_data(options.json ? report_json(report) : report_text(report, colours));
  if (options.output.empty()) return;
  const bool as_json = options.json || lowercase(options.output).ends_with(".json");
  write_file(user_path(options.output), as_json ? report_json(report) : report_text(report, Colours::off));
}

Exit run_report(const Options& options) {
  const Manifest manifest = chosen_manifest(options);
  require_replaceable_output(options);
  const Machine machine = probe_host(options.target);
  const Site site = chosen_site(options, machine);
  Report report = survey(options, manifest, site, machine);
  // Its ops cannot be listed, so any name may be one of them.
  if (const std::optional<Problem> problem = site.prefix.unreadable(); problem && !options.ops.empty()) {
    const auto has_row = [&](const std::string& name) { return std::ranges::count(report.rows, name, &Row::name) > 0; };
    for (const std::string& name : split(join(options.ops, ","), ", ")) {
      if (!has_row(name)) append(report.rows, judge({{name}, {}}, site, machine));
    }
  }
  const std::optional<Problem> unlisted = options.from.empty()           ? std::nullopt
                                          : report.machine.torch.problem ? report.machine.torch.problem
                                                                         : report.machine.deepspeed.problem;
  if (!options.ops.empty() && !unlisted) keep_named_rows(options, report.rows);
  show_report(report, options);
  if (options.strict && unlisted) throw Error(*unlisted);

  Strings not_ready;
  for (const Row& row : report.rows) {
    if (row.applies && row.status != Status::ready) not_ready.push_back(row.name);
  }
  if (!options.strict || not_ready.empty()) return Exit::good;
  print_error({fmt::format("{} {} not ready", name_list(not_ready), not_ready.size() == 1 ? "is" : "are"),
               "the report gives the reason and the fix for each"});
  return Exit::failed;
}

}  // namespace opsbuild
