#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "machine/child_result.hpp"
#include "support/console.hpp"
#include "support/elf.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// The op's records, by their files. Every variant goes in, also one that does not fit here: the wheel is for other
// machines.
std::map<std::string, Json> records_to_pack(const Row& row, const NamedPrefix& where, const Platform& platform) {
  const std::string again =
      fmt::format("build it again, or withdraw it with `opsbuild remove {}{}`", row.name, where.options);
  const OpRecords found = where.prefix.read_records(row.substitute.empty() ? row.name : row.substitute);
  if (found.records.empty() || !found.damaged.empty() || !found.too_new.empty() || found.unreadable ||
      row.stale_variant) {
    const Problem problem =
        row.stale_variant.value_or(row.problem.value_or(Problem{"one of its records cannot be read", again}));
    throw Error(problem.after(fmt::format("`{}` cannot be packed: ", row.name)));
  }
  std::map<std::string, Json> files;
  for (const Record& record : found.records) {
    if (const std::string damage = where.prefix.damage(record); !damage.empty()) {
      throw Error({fmt::format("`{}` cannot be packed: {}", row.name, damage), again, Kind::truncated_library});
    }
    if (record.needs.family == platform.cpu.family)
      files[where.prefix.record_file(record)] = parse_json(record_text(record));
  }
  if (!files.empty()) return files;
  throw Error({fmt::format("`{}` is built for {}, and the wheel holds this command, which is for {}", row.name,
                           found.records[0].needs.family, platform.cpu.family),
               "pack it on a machine of that family"});
}

}  // namespace

Exit run_pack(const Options& options) {
  const Platform platform = probe_platform(options.torch);
  if (platform.python.problem) throw Error(*platform.python.problem);
  const NamedPrefix where = required_prefix(options, platform);
  required_ops(where);
  const Listing listing = list_ops({}, where.prefix, platform);
  std::map<std::string, Json> records;
  Strings substitutes;
  Strings packed;
  for (const Row& row : judge(listing, where, platform, host_of(platform, Driver()))) {
    if (row.status == Status::failed) {
      print_warning(row.problem->after(fmt::format("`{}` is left out, because its build failed: ", row.name)));
      continue;
    }
    records.merge(records_to_pack(row, where, platform));
    if (!row.substitute.empty()) substitutes.push_back(where.prefix.substitute_file(row.name));
    announce_leftovers(row);
    if (row.last_failure) {
      print_warning(row.last_failure->problem.after(
          fmt::format("`{}` is packed as it was before its last build, which failed: ", row.name)));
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
             stored_text({{"prefix", where.prefix.root().string()},
                          {"records", records},
                          {"substitutes", substitutes},
                          {"command", own_program().string()},
                          {"version", OPSBUILD_VERSION},
                          {"requires_python", OPSBUILD_REQUIRES_PYTHON},
                          {"glibc", highest_needed_version(read_elf(own_program(), Symbols::skip), "GLIBC_")}}));
  const Outcome outcome = run(
      {{platform.python.executable, own_file("python/opsbuild/_scripts/pack.py"), "order.json"}, drafts.path(), {}, 0});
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
