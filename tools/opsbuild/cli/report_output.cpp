#include "cli/report_output.hpp"

#include <fmt/format.h>

#include <cstring>

#include "prefix/ownership.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

Report current_report(const Options& options, const Source& source, const Platform& platform,
                      const NamedPrefix& where) {
  const Request request = chosen_request(options, source, platform, Purpose::report);
  return make_report(resolve(source, platform, where.prefix, request), where);
}

void keep_rows_of(const Prebuilder& tool, Report& report) {
  report.rows.clear();
  std::erase_if(report.groups, [&](const GroupRow& group) { return !group.name.starts_with(tool.name + "."); });
  for (GroupRow& group : report.groups) group.is_incidental = false;
}

void announce_leftovers(const Row& row) {
  for (const std::optional<Problem>& problem : {row.is_stale_here ? std::nullopt : row.stale_variant, row.orphan}) {
    if (problem)
      print_warning(
          {fmt::format("`{}` {}", row.name, problem->cause.substr(std::strlen("it "))), problem->fix, problem->kind});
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
  write_output(report, options);
}

void write_output(const Report& report, const Options& options) {
  if (options.output.empty()) return;
  const bool as_json = options.json || lowercase(options.output).ends_with(".json");
  write_file(user_path(options.output), as_json ? report_json(report) : report_text(report, Colours::off));
}

void announce_if_not_loadable(const Platform& platform, const fs::path& prefix) {
  if (platform.python.loader.empty()) {
    print_warning(
        {fmt::format("{} cannot import opsbuild, so its scripts cannot load the ops",
                     platform.python.executable.string()),
         fmt::format("install opsbuild there: `{} -m pip install PATH`, where PATH is opsbuild's wheel or source",
                     shell_quote(platform.python.executable.string()))});
  }
  const auto is_ours = [&](const fs::path& searched) { return resolved(searched) == resolved(prefix); };
  if (std::ranges::none_of(searched_prefixes(platform), is_ours)) {
    print_warning({fmt::format("opsbuild.load does not search {}", prefix.string()),
                   has_text(prefix.native(), ":")
                       ? "its path has a colon, so make a link to it, and name that in OPSBUILD_PREFIX"
                       : fmt::format("run `export OPSBUILD_PREFIX={}`", shell_quote(prefix.string()))});
  }
}

void show_planned(const Json& ops, const Options& options) {
  std::string text;
  for (const Json& op : ops) {
    const std::string code = op["commands"].empty()    ? "skipped"
                             : op["gpu_archs"].empty() ? "no CUDA"
                                                       : "CUDA for " + join(op["gpu_archs"], " ");
    const std::string name = trim(op.value("name", "") + " " + op.value("version", ""));
    text += fmt::format("# {}, {} ABI, {}\n", name, op.value("abi", ""), code);
    for (const Json& command : op["commands"]) text += shell_join(command) + "\n";
  }
  print_data(options.json ? to_text({{"schema", 1}, {"ops", ops}}) : text);
}

}  // namespace opsbuild
