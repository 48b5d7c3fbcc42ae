#include "prefix/prefix.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

Paths json_files(const fs::path& folder) {
  Paths files = list_folder(folder);
  std::erase_if(files, [](const fs::path& f) { return f.extension() != ".json" || f.filename().c_str()[0] == '.'; });
  return files;
}

}  // namespace

Strings Prefix::ops() const {
  if (root_.empty()) return {};
  std::set<std::string> names;
  for (const fs::path& folder : list_folder(root_ / "records")) {
    if (!json_files(folder).empty()) names.insert(folder.filename());
  }
  for (const char* kind : {"substitutes", "failures"}) {
    for (const fs::path& file : json_files(root_ / kind)) names.insert(file.stem());
  }
  return {names.begin(), names.end()};
}

OpRecords Prefix::read_records(const std::string& op) const {
  OpRecords found;
  if (root_.empty()) return found;
  const auto note_if_denied = [&](const fs::path& path) {
    if (errno != EACCES) return;
    found.unreadable = {fmt::format("this user may not read {}", path.string()),
                        fmt::format("as its owner, run `chmod -R a+rX {}`", shell_quote(root_.string()))};
  };
  if (access(records_of(op).c_str(), R_OK | X_OK) != 0) note_if_denied(records_of(op));
  for (const fs::path& file : json_files(records_of(op))) {
    std::string text;
    const auto keep = [&](std::string_view piece) { text += text.size() > kRecordLimitBytes ? "" : piece; };
    if (!read_pieces(file, keep) && (errno == EACCES || errno == ENOENT)) {  // ENOENT: withdrawn just now
      note_if_denied(file);
      continue;
    }
    const ParsedRecord parsed = parse_record(text);
    if (parsed.fault == RecordFault::none && parsed.record.name == op) {
      found.records.push_back(parsed.record);
    } else {
      (parsed.fault == RecordFault::too_new ? found.too_new : found.damaged).push_back(file);
    }
  }
  std::ranges::stable_sort(found.records, std::greater<>(), &Record::published_ns);
  return found;
}

std::optional<Failure> Prefix::read_failure(const std::string& op) const {
  if (root_.empty()) return std::nullopt;
  const Json json = read_as<Json>(failure_file(op)).value_or(Json());
  if (!json.is_object() || !json.value("cause", Json()).is_string() || !json.value("fix", Json()).is_string()) {
    return std::nullopt;
  }
  return Failure{{json["cause"], json["fix"]}, failure_log(op)};
}

std::optional<Substitute> Prefix::read_substitute(const std::string& op) const {
  const Json json = root_.empty() ? Json() : read_as<Json>(substitute_file(op)).value_or(Json());
  if (!json.is_object() || !json.value("op", Json()).is_string() || !json.value("deepspeed", Json()).is_string()) {
    return std::nullopt;
  }
  return Substitute{json["op"], json["deepspeed"]};
}

std::string Prefix::damage(const Record& record) const {
  const fs::path file = library(record);
  const std::optional<Checksum> found = checksum_file(file);
  if (!found) return fmt::format("{} cannot be read: {}", file.string(), std::strerror(errno));
  if (found->size_bytes != record.checksum.size_bytes) {
    return fmt::format("{} has {} bytes, but {} were published", file.string(), found->size_bytes,
                       record.checksum.size_bytes);
  }
  return *found == record.checksum ? "" : file.string() + " does not have the checksum that was published";
}

}  // namespace opsbuild
