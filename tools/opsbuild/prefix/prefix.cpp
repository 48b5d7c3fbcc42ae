#include "prefix/prefix.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "prefix/inputs.hpp"
#include "prefix/ownership.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

Paths json_files(const fs::path& folder) {
  Paths files = list_folder(folder);
  std::erase_if(files, [](const fs::path& f) { return f.extension() != ".json" || f.filename().c_str()[0] == '.'; });
  return files;
}

Paths record_files(const fs::path& folder) {
  Paths files = json_files(folder);
  std::erase_if(files, [](const fs::path& file) { return !is_our_record(file); });
  return files;
}

// The oldest records lack the flags, but the folder of Python's headers is named after them.
std::string abiflags_in_inputs(const fs::path& build_folder) {
  const std::string inputs = try_read_stored(build_folder / kInputsFile, 256 << 20).value_or("");
  constexpr std::string_view kHeader = "/Python.h\"";
  for (size_t header = inputs.find(kHeader); header != std::string::npos; header = inputs.find(kHeader, header + 1)) {
    const size_t folder = inputs.rfind('/', header - 1);
    if (folder == std::string::npos) continue;
    if (const auto name = search("^/python3\\.[0-9]+([a-z]+)$", inputs.substr(folder, header - folder))) {
      return (*name)[1];
    }
  }
  return "";
}

}  // namespace

Problem may_not_read(const fs::path& path, const fs::path& root) {
  return {fmt::format("this user may not read {}", path.string()),
          fmt::format("as its owner, run `chmod -R a+rX {}`", shell_quote(root.string()))};
}

bool is_denied(const fs::path& folder) {
  return access(folder.c_str(), R_OK | X_OK) != 0 && errno == EACCES;
}

std::string file_damage(const fs::path& file, const Checksum& published) {
  const auto unreadable = [&] { return fmt::format("{} cannot be read: {}", file.string(), std::strerror(errno)); };
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return unreadable();
  if (static_cast<uint64_t>(status.st_size) != published.size_bytes) {
    return fmt::format("{} has {} bytes, but {} were published", file.string(), status.st_size, published.size_bytes);
  }
  const std::optional<Checksum> found = S_ISREG(status.st_mode) ? checksum_file(file) : Checksum{0, ~published.crc32};
  if (!found) return unreadable();
  return *found == published ? "" : file.string() + " does not have the checksum that was published";
}

Strings Prefix::ops() const {
  if (root_.empty()) return {};
  std::set<std::string> names;
  for (const fs::path& folder : list_folder(root_ / "records")) {
    if (!record_files(folder).empty() || is_denied(folder)) names.insert(folder.filename());
  }
  for (const fs::path& file : json_files(root_ / "substitutes")) {
    if (read_substitute(file.stem())) names.insert(file.stem());
  }
  for (const fs::path& file : json_files(root_ / "failures")) {
    if (read_failure(file.stem())) names.insert(file.stem());
  }
  return {names.begin(), names.end()};
}

std::optional<Problem> Prefix::unreadable() const {
  for (const fs::path& folder : {root_ / "records", entries()}) {
    if (!root_.empty() && is_denied(folder)) return may_not_read(folder, root_);
  }
  return std::nullopt;
}

OpRecords Prefix::read_records(const std::string& op) const {
  OpRecords found;
  if (root_.empty()) return found;
  if (is_denied(records_of(op))) found.unreadable = may_not_read(records_of(op), root_);
  Revealer reveal;
  for (const fs::path& file : record_files(records_of(op))) {
    const std::optional<std::string> text = try_read_stored(file, kRecordLimitBytes);
    if (!text && (errno == EACCES || errno == ENOENT)) {  // ENOENT: withdrawn just now
      if (errno == EACCES) found.unreadable = may_not_read(file, root_);
      continue;
    }
    ParsedRecord parsed = parse_record(text.value_or(""));
    Record& record = parsed.record;
    if (parsed.fault != RecordFault::none || record.name != op) {
      (parsed.fault == RecordFault::too_new ? found.too_new : found.damaged).push_back(file);
      continue;
    }
    record.stored_as = file.stem();
    record.manifest = reveal(record.manifest);
    if (record.fingerprint) record.fingerprint->folder = reveal(record.fingerprint->folder);
    if (!record.needs.python.empty() && !has_text(*text, "\"abiflags\"")) {
      record.needs.abiflags = abiflags_in_inputs(folder(record));
    }
    found.records.push_back(std::move(record));
  }
  std::ranges::stable_sort(found.records, std::greater<>(), &Record::published_ns);
  return found;
}

std::optional<Failure> Prefix::read_failure(const std::string& op) const {
  if (root_.empty()) return std::nullopt;
  const Json json = read_as<Json>(failure_file(op)).value_or(Json());
  if (!json.contains("schema") || !json.value("cause", Json()).is_string() || !json.value("fix", Json()).is_string()) {
    return std::nullopt;
  }
  const Json kind = json.value("kind", Json());
  const auto shown = [&](const char* key) { return elided(revealed_in_text(json[key].get<std::string>())); };
  const Json named = json.value("log", Json());
  const fs::path log = named.is_string() ? fs::path(Revealer()(named.get<std::string>())) : failure_log(op);
  return Failure{{shown("cause"), shown("fix"), kind_named(kind.is_string() ? kind.get<std::string>() : ""),
                  json.value("fix_tried", Json()) == true},
                 is_file(log) ? log : fs::path(),
                 json.value("skipped", Json()) == true};
}

std::optional<Substitute> Prefix::read_substitute(const std::string& op) const {
  const Json json = root_.empty() ? Json() : read_as<Json>(substitute_file(op)).value_or(Json());
  if (!json.is_object() || !json.value("op", Json()).is_string() || !json.value("deepspeed", Json()).is_string()) {
    return std::nullopt;
  }
  return Substitute{json["op"], json["deepspeed"]};
}

Json read_builder_note(const fs::path& file) {
  Json answer = with_each_text(read_as<Json>(file).value_or(Json()), revealed_in_text);
  return has_hidden_name(to_text(answer, -1)) ? Json() : answer;
}

std::string builder_note_text(const Json& answer) {
  return to_text(with_each_text(answer, hidden_in_text));
}

std::string Prefix::damage(const Record& record) const {
  if (const std::string found = file_damage(library(record), record.checksum); !found.empty()) {
    return "its library " + found;
  }
  const std::string found = record.on_load ? file_damage(folder(record) / kOnLoadCopy, *record.on_load) : "";
  return found.empty() ? "" : "its on_load file " + found;
}

}  // namespace opsbuild
