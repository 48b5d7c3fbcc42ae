#include "pipeline/packing.hpp"

#include <fmt/format.h>

#include "machine/child_result.hpp"
#include "prefix/sharing.hpp"
#include "prefix/variants.hpp"
#include "support/elf.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

// Runs one of _scripts/, with the order in `folder`. Returns its answer, which has `key` if it has succeeded.
Json run_packing_script(const char* script, const Json& order, const char* key, const fs::path& folder,
                        const Python& python) {
  write_file(folder / "order.json", stored_text(order));
  const Outcome outcome =
      run({{python.executable, own_file(fs::path("python/opsbuild/_scripts") / script), "order.json"}, folder, {}, 0});
  Json result = find_result(outcome.output).value_or(Json::object());
  if (result.contains(key)) return result;
  throw Error({result.value("cause", "writing the package failed: Python " + outcome.summary()),
               result.value("fix", fmt::format("check that {} has room", folder.parent_path().string()))});
}

// Lays the builds out in `packed` as they may be shared. Returns their records there, by their files in `prefix`.
std::map<std::string, Json> lay_out(const PackedRecords& records, const Prefix& prefix, const Prefix& packed) {
  std::map<std::string, Json> laid_out;
  for (const auto& [file, record] : records) {
    const SharedBuild shared = fit_to_share(record, prefix);
    for (const fs::path& part : list_folder(prefix.folder(record))) {
      const fs::path place = packed.folder(shared.record) / part.filename();
      const auto replaced = shared.replaced.find(part.filename());
      replaced == shared.replaced.end() ? replace_link(place, part) : write_file(place, replaced->second);
    }
    write_file(packed.record_file(record), record_text(shared.record));
    laid_out[file] = parse_json(record_text(shared.record));
  }
  return laid_out;
}

// The same for entries. What is returned has the group's name and the needs, as a record has them.
std::map<std::string, Json> lay_out(const Entries& entries, const Prefix& prefix, const Prefix& packed) {
  std::map<std::string, Json> laid_out;
  for (const Entry& entry : entries) {
    const fs::path place = entry.folder.lexically_relative(prefix.entries());
    const Entry copy{packed.entries() / place};
    replace_link(copy.folder / kEntryFile, entry.folder / kEntryFile);
    for (const auto& [name, checksum] : entry.record.files) replace_link(copy.file(name), entry.file(name));
    laid_out[entry.folder] = {{"name", place.begin()->string()}, {"needs", needs_json(entry.record.needs)}};
  }
  return laid_out;
}

}  // namespace

PackedRecords records_to_pack(const Row& row, const NamedPrefix& where, const Platform& platform) {
  const std::string again =
      fmt::format("build it again, or withdraw it with `opsbuild remove {}{}`", row.name, where.options);
  const OpRecords found = where.prefix.read_records(row.substitute.empty() ? row.name : row.substitute);
  if (found.records.empty() || !found.damaged.empty() || !found.too_new.empty() || found.unreadable ||
      row.stale_variant) {
    const Problem problem =
        row.stale_variant.value_or(row.problem.value_or(Problem{"one of its records cannot be read", again}));
    throw Error(problem.after(fmt::format("`{}` cannot be packed: ", row.name)));
  }
  PackedRecords files;
  const std::vector<Record> records = with_outdated_marked(found.records, where.prefix);
  for (const Record& record : records) {
    if (is_left_behind(record, records)) continue;
    if (const std::string damage = where.prefix.damage(record); !damage.empty()) {
      throw Error({fmt::format("`{}` cannot be packed: {}", row.name, damage), again, Kind::truncated_library});
    }
    if (record.needs.family == platform.cpu.family) files[where.prefix.record_file(record)] = record;
  }
  if (!files.empty()) return files;
  throw Error({fmt::format("`{}` is built for {}, and the wheel holds this command, which is for {}", row.name,
                           found.records[0].needs.family, platform.cpu.family),
               "pack it on a machine of that family"});
}

Entries entries_to_pack(const GroupRow& group, const NamedPrefix& where) {
  if (!group.fault) return group.current;
  throw Error(
      {fmt::format("`{}` cannot be packed: {}", group.name, group.fault->cause),
       fmt::format("{}; or withdraw it with `opsbuild remove {}{}`", group.fault->fix, group.name, where.options),
       group.fault->kind});
}

Json write_kernels(const PackedRecords& records, const fs::path& folder, const Prefix& prefix, const Python& python) {
  const ScratchFolder drafts(folder);
  const Prefix packed(drafts.path() / "prefix");
  const Json order = {{"prefix", packed.root().string()},
                      {"records", lay_out(records, prefix, packed)},
                      {"folder", (folder / "build").string()}};
  return run_packing_script("pack_kernels.py", order, "variants", drafts.path(), python);
}

Json write_wheel(const PackedRecords& records, const Entries& entries, const Strings& substitutes,
                 const fs::path& folder, const Prefix& prefix, const Python& python) {
  const ScratchFolder drafts(folder);
  const Prefix packed(drafts.path() / "prefix");
  const Json order = {{"prefix", prefix.root().string()},
                      {"packed", packed.root().string()},
                      {"records", lay_out(records, prefix, packed)},
                      {"entries", lay_out(entries, prefix, packed)},
                      {"family", read_elf(own_program(), Symbols::skip).family},
                      {"substitutes", substitutes},
                      {"command", own_program().string()},
                      {"version", OPSBUILD_VERSION},
                      {"requires_python", OPSBUILD_REQUIRES_PYTHON},
                      {"glibc", highest_needed_version(read_elf(own_program(), Symbols::skip), "GLIBC_")}};
  Json result = run_packing_script("pack.py", order, "wheel", drafts.path(), python);
  const std::string name = result["wheel"];
  fs::rename(drafts.path() / name, folder / name);
  return result;
}

}  // namespace opsbuild
