#include <fmt/format.h>

#include "build/build.hpp"
#include "cli/commands.hpp"
#include "machine/child_result.hpp"
#include "support/console.hpp"
#include "support/elf.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Every variant goes in, also those that do not fit here: the wheel is for other machines.
Strings records_to_pack(const Row& row, const Site& site, const Machine& machine) {
  const std::string again =
      fmt::format("build it again, or withdraw it with `opsbuild remove {}{}`", row.name, site.options);
  const OpRecords found = site.prefix.read_records(row.substitute.empty() ? row.name : row.substitute);
  if (found.records.empty() || !found.damaged.empty() || !found.too_new.empty() || found.unreadable ||
      row.stale_variant) {
    const Problem problem =
        row.stale_variant.value_or(row.problem.value_or(Problem{"one of its records cannot be read", again}));
    throw Error({fmt::format("`{}` cannot be packed: {}", row.name, problem.cause), problem.fix});
  }
  Strings files;
  for (const Record& record : found.records) {
    if (const std::string damage = site.prefix.damage(record); !damage.empty()) {
      throw Error({fmt::format("`{}` cannot be packed: its library {}", row.name, damage), again});
    }
    if (record.needs.family == machine.cpu.family) files.push_back(site.prefix.record_file(record));
  }
  if (!files.empty()) return files;
  throw Error({fmt::format("`{}` is built for {}, and the wheel holds this command, which is for {}", row.name,
                           found.records[0].needs.family, machine.cpu.family),
               "pack it on a machine of that family"});
}

}  // namespace

Exit run_pack(const Options& options) {
  const Machine machine = probe_host(options.target);
  if (machine.python.problem) throw Error(*machine.python.problem);
  const Site site = required_site(options, machine);
  required_ops(site);
  const Listing listing = list_ops({}, site.prefix, machine);
  Strings records;
  Strings substitutes;
  Strings packed;
  for (const Row& row : judge(listing, site, machine)) {
    if (row.status == Status::failed) {
      print_warning({fmt::format("`{}` is left out, because its build failed: {}", row.name, row.problem->cause),
                     row.problem->fix});
      continue;
    }
    for (const std::string& file : records_to_pack(row, site, machine)) append_new(records, file);
    if (!row.substitute.empty()) substitutes.push_back(site.prefix.substitute_file(row.name));
    announce_leftovers(row);
    if (row.last_failure) {
      print_warning({fmt::format("`{}` is packed as it was before its last build, which failed: {}", row.name,
                                 row.last_failure->problem.cause),
                     row.last_failure->problem.fix});
    } else if (row.record && row.record->skipped_checks) {
      print_warning({fmt::format("`{}` is packed, though it has not passed its checks", row.name),
                     "build it without --no-check"});
    }
    packed.push_back(row.name);
  }
  if (packed.empty()) throw Error({"no op in the prefix has a build", "mend the failures above, and build again"});

  const fs::path folder = user_path(options.output);
  const ScratchFolder drafts(folder);
  write_file(drafts.path() / "order.json",
             stored_text({{"prefix", site.prefix.root().string()},
                          {"records", records},
                          {"substitutes", substitutes},
                          {"command", own_program().string()},
                          {"version", OPSBUILD_VERSION},
                          {"glibc", highest_needed_version(read_elf(own_program(), Symbols::skip), "GLIBC_")}}));
  const Outcome outcome = run(
      {{machine.python.executable, own_file("python/opsbuild/_probes/pack.py"), "order.json"}, drafts.path(), {}, 0});
  const Json result = find_result(outcome.output).value_or(Json::object());
  if (!result.contains("wheel")) {
    throw Error({result.value("cause", "writing the wheel failed: Python " + outcome.summary()),
                 result.value("fix", fmt::format("check that {} has room", folder.string()))});
  }
  const std::string name = result["wheel"];
  fs::rename(drafts.path() / name, folder / name);
  print_data((folder / name).string() + "\n");
  print_note(fmt::format("packed {} in {:.1f} MB, for {}; install with `pip install --no-index {}`", name_list(packed),
                         static_cast<double>(fs::file_size(folder / name)) / 1e6, result.value("requires", ""),
                         shell_quote((folder / name).string())));
  return Exit::good;
}

}  // namespace opsbuild
