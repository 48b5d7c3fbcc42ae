#include "cli/report_output.hpp"

#include <fmt/format.h>

#include <cstring>

#include "prefix/ownership.hpp"
#include "support/console.hpp"

namespace opsbuild {

Report current_report(const Options& options, const Source& source, const Platform& platform,
                      const NamedPrefix& where) {
  const Request request = chosen_request(options, source, platform, Purpose::report);
  return make_report(resolve(source, platform, where.prefix, request), where);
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
  if (options.output.empty()) return;
  const bool as_json = options.json || lowercase(options.output).ends_with(".json");
  write_file(user_path(options.output), as_json ? report_json(report) : report_text(report, Colours::off));
}

}  // namespace opsbuild
