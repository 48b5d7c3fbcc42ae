#include "prefix/ownership.hpp"

#include <fmt/format.h>

#include "prefix/entry.hpp"
#include "prefix/inputs.hpp"

namespace opsbuild {
namespace {

bool holds_nothing(const fs::path& file) {
  std::error_code not_a_file;
  return !is_taken(file) || fs::file_size(file, not_a_file) == 0;
}

bool has_keys(const fs::path& file, const Strings& keys) {
  const Json json = read_as<Json>(file).value_or(Json());
  return std::ranges::all_of(keys, [&](const std::string& key) { return json.contains(key); });
}

bool ends_in_hash(const std::string& name, size_t digits) {
  return name.size() > digits + 1 && name.find_last_not_of("0123456789abcdef") == name.size() - digits - 1 &&
         name[name.size() - digits - 1] == '-';
}

bool is_our_report(const fs::path& file) {
  const std::string text = try_read_stored(file, 256 << 20).value_or("");
  return (text.starts_with("-----") && has_text(text.substr(0, 200), "\nopsbuild ")) ||
         (text.starts_with('{') &&
          (has_keys(file, {"schema", "opsbuild", "ops"}) || has_keys(file, {"schema", "opsbuild", "exit_status"})));
}

}  // namespace

bool is_our_record(const fs::path& file) {
  const std::string variant = file.stem();
  if (ends_in_hash(variant, 12) && search("^(stable|torch|python)(-.*)?-c", variant)) return true;
  const Json json = parse_json(try_read_stored(file, kRecordLimitBytes).value_or(""));
  return json.contains("library") && json.contains("checksum");
}

bool is_our_build(const fs::path& folder) {
  const std::string name = folder.filename();
  if (!ends_in_hash(name, 32) || fs::is_symlink(folder)) return false;
  const std::string library = fmt::format("libopsbuild_{}.so.", name.substr(0, name.size() - 33));
  bool has_proof = false;
  for (const fs::path& entry : list_folder(folder)) {
    const std::string file = entry.filename();
    const bool is_ours = file.starts_with(library) ||
                         has_item(Strings{kInputsFile, kLookupsFile, kCheckCopy, kOnLoadCopy, kPackageFile}, file);
    if (!is_ours && !file.starts_with(".nfs")) return false;
    has_proof |= file.starts_with(library);
  }
  return has_proof || read_inputs(folder);
}

bool may_replace_report(const fs::path& file) {
  return holds_nothing(file) || is_our_report(file);
}

bool may_replace_note(const fs::path& file) {
  return holds_nothing(file) || has_keys(file, {"schema", "cause", "fix"}) ||
         has_keys(file, {"schema", "op", "deepspeed"}) || has_keys(file, {"key", "accelerator", "ops"});
}

bool may_replace_link(const fs::path& link) {
  std::error_code no_link;
  if (const fs::path target = fs::read_symlink(link, no_link); !no_link)
    return target.native().starts_with("../builds/");
  // A copy of the prefix may have the library itself in the link's place.
  return holds_nothing(link) || try_read_elf(link, Symbols::skip).value_or(Elf()).soname == link.filename();
}

bool may_replace_log(const std::string& op, const Prefix& prefix) {
  if (holds_nothing(prefix.failure_log(op))) return true;
  const std::string log = try_read_stored(prefix.failure_log(op), 1 << 30).value_or("");
  // The oldest logs have no heading, and end with the cause.
  const std::optional<Failure> failure = prefix.read_failure(op);
  return log.starts_with(kLogHeading) || (failure && has_text(log, "error: " + first_line(failure->problem.cause)));
}

bool is_prefix(const Prefix& prefix) {
  const auto has_record = [&](const std::string& op) { return !prefix.read_records(op).empty(); };
  return is_file(prefix.mark()) || is_our_report(prefix.root() / "report.json") ||
         std::ranges::any_of(prefix.ops(), has_record) || !entry_groups(prefix).empty() ||
         std::ranges::any_of(list_folder(prefix.builds()), is_our_build);
}

void refuse_users_folder(const Prefix& prefix) {
  // The files are listed first. Another build may be making this prefix right now, and it begins with the mark.
  Paths files;
  for (const char* name : {"report.txt", "report.json"}) {
    if (!may_replace_report(prefix.root() / name)) files.push_back(prefix.root() / name);
  }
  for (const char* name : {"builds", "records", "entries", "failures", "substitutes", "harvests", "retired"}) {
    append(files, list_folder(prefix.root() / name));
  }
  if (files.empty() || is_prefix(prefix)) return;
  throw usage_error(
      fmt::format("{} is not a prefix, and opsbuild did not write its {}", prefix.root().string(),
                  files.front().lexically_relative(prefix.root()).string()),
      fmt::format("give the ops a folder of their own, as with `--prefix {}`", (prefix.root() / "ops").string()));
}

}  // namespace opsbuild
