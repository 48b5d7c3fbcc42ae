#include <fmt/format.h>

#include <chrono>

#include "cli/commands.hpp"
#include "prefix/entry_upkeep.hpp"
#include "support/console.hpp"

namespace opsbuild {

Exit run_prune(const Options& options) {
  const double days = options.older_than_days.value_or(7);
  if (!(days >= 0)) throw usage_error("--older-than is below zero", "give a number of days, 0 or more");
  const NamedPrefix where =
      required_prefix(options, options.prefix.empty() ? probe_platform(options.torch) : Platform());
  if (!options.prefix.empty() && !is_folder(where.prefix.root())) {
    throw usage_error(fmt::format("there is no prefix {}", where.prefix.root().string()), "check the path in --prefix");
  }
  constexpr double kCenturyDays = 36500;  // the clock's type holds no more than three
  const std::chrono::duration<double> age(86400 * std::min(days, kCenturyDays));
  const auto age_s = std::chrono::ceil<std::chrono::seconds>(age);
  const Jobs jobs = options.older_than_days ? Jobs::have_ended : Jobs::may_be_running;
  const Effect effect = options.dry_run ? Effect::pretend : Effect::apply;
  Pruned pruned = prune(where.prefix, age_s, jobs, effect);
  prune_entries(where.prefix, age_s, jobs, effect, pruned);
  const char* verb = options.dry_run ? "would delete" : "deleted";
  for (const std::string& build : pruned.builds) print_data(fmt::format("{} {}\n", verb, build));
  print_note(fmt::format("{} {} build{}, {:.1f} MB", verb, pruned.builds.size(), pruned.builds.size() == 1 ? "" : "s",
                         static_cast<double>(pruned.size_bytes) / 1e6));
  if (pruned.spared.empty()) return Exit::good;
  const std::string count = fmt::format("{} old build{}", pruned.spared.size(), pruned.spared.size() == 1 ? "" : "s");
  print_note(pruned.why_shared.empty()
                 ? fmt::format("note: kept {} that a process still has open", count)
                 : fmt::format("note: kept {} that a job on another machine may have open, since {}; to delete those "
                               "that no job can be using, give --older-than more days than your longest job runs",
                               count, pruned.why_shared));
  return Exit::good;
}

}  // namespace opsbuild
