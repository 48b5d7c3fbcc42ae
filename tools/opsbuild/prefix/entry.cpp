#include "prefix/entry.hpp"

#include <fmt/format.h>

#include <charconv>

namespace opsbuild {
namespace {

constexpr size_t kTimeDigits = 19;
constexpr size_t kHashDigits = 16;

bool is_made_of(std::string_view text, size_t length, std::string_view signs) {
  return text.size() == length && text.find_first_not_of(signs) == std::string_view::npos;
}

bool is_entry_folder(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.size() > kTimeDigits && is_made_of(name.substr(0, kTimeDigits), kTimeDigits, "0123456789") &&
         name[kTimeDigits] == '-' && is_made_of(name.substr(kTimeDigits + 1), kHashDigits, "0123456789abcdef");
}

bool stays_in_its_folder(const std::string& name) {
  const std::string path = "/" + name + "/";
  return !has_text(path, "//") && !has_text(path, "/.") && name.find('\0') == std::string::npos;
}

}  // namespace

std::string entry_text(const EntryRecord& record) {
  return stored_text({{"schema", kPrefixSchema},
                      {"tool", record.tool},
                      {"needs", needs_json(record.needs)},
                      {"files", record.files},
                      {"notes", record.notes},
                      {"command", record.command},
                      {"incidental", record.is_incidental}});
}

RecordFault parse_entry(std::string_view text, EntryRecord& record) {
  return read_stored_record(text, [&](const Json& json) {
    if (!json.at("files").is_object() || !json.at("notes").is_object()) return false;
    EntryRecord read{json.at("tool"),  read_needs(json.at("needs")), {},
                     json.at("notes"), json.at("command"),           json.at("incidental")};
    for (const auto& [name, checksum] : json["files"].items()) {
      if (!stays_in_its_folder(name)) return false;
      read.files[name] = checksum;
    }
    record = std::move(read);
    return true;
  });
}

Paths Entry::libraries() const {
  Paths found;
  for (const auto& [name, checksum] : record.files) {
    if (name.ends_with(".so")) found.push_back(file(name));
  }
  return found;
}

int64_t Entry::published_ns() const {
  const std::string name = folder.filename();
  int64_t time_ns = INT64_MAX;  // it stays so for a number out of range
  std::from_chars(name.data(), name.data() + kTimeDigits, time_ns);
  return time_ns;
}

std::string Entry::content_hash() const {
  return folder.filename().string().substr(kTimeDigits + 1);
}

std::string Entry::damage() const {
  if (fault != RecordFault::none) return fmt::format("its record {} is damaged", (folder / kEntryFile).string());
  for (const auto& [name, checksum] : record.files) {
    if (std::string found = file_damage(file(name), checksum); !found.empty()) return found;
  }
  return "";
}

std::string entry_folder_name(int64_t published_ns, const std::string& content_hash) {
  return fmt::format("{:0{}}-{}", published_ns, kTimeDigits, content_hash.substr(0, kHashDigits));
}

bool is_same_variant(const EntryRecord& one, const EntryRecord& other) {
  const auto variant_of = [](const EntryRecord& record) {
    return record.notes.contains("variant") ? record.notes.at("variant") : "";
  };
  return one.tool == other.tool && one.needs == other.needs && variant_of(one) == variant_of(other);
}

std::string entry_count(size_t count) {
  return fmt::format("{} {}", count, count == 1 ? "entry" : "entries");
}

bool is_group_name(const std::string& name) {
  const size_t dot = name.find('.');
  return dot > 0 && dot != std::string::npos && name.size() <= 255 &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

bool is_key_name(const std::string& name) {
  return is_made_of(name, 32, "0123456789abcdef");
}

Strings entry_groups(const Prefix& prefix) {
  Strings groups;
  for (const fs::path& folder : prefix.root().empty() ? Paths() : list_folder(prefix.entries())) {
    if (!is_group_name(folder.filename())) continue;
    std::error_code error;
    bool has_entry = false;
    for (fs::directory_iterator each(folder, error); !error && !has_entry && each != end(each); each.increment(error))
      has_entry =
          is_key_name(each->path().filename()) && (is_denied(each->path()) || !read_entries(each->path()).empty());
    if (has_entry || is_denied(folder)) groups.push_back(folder.filename());
  }
  return groups;
}

Paths entry_keys(const Prefix& prefix, const std::string& group) {
  Paths keys = list_folder(prefix.entries() / group);
  std::erase_if(keys, [](const fs::path& folder) { return !is_key_name(folder.filename()); });
  return keys;
}

Entries read_entries(const fs::path& key_folder, const char* record_file) {
  Entries entries;
  for (const fs::path& folder : list_folder(key_folder)) {
    if (!is_entry_folder(folder)) continue;
    Entry entry{folder};
    const std::optional<std::string> text = try_read_stored(folder / record_file, kRecordLimitBytes);
    entry.is_denied = !text && errno == EACCES;
    entry.fault = parse_entry(text.value_or(""), entry.record);
    // A folder that has lost its record is a damaged entry, unless it was withdrawn or pruned.
    const bool is_lost = !text && std::string_view(record_file) == kEntryFile &&
                         !is_taken(folder / kWithdrawnEntryFile) && is_folder(folder);
    if (text || is_lost) entries.push_back(std::move(entry));
  }
  std::reverse(entries.begin(), entries.end());
  return entries;
}

SortedEntries sort_out(const Entries& entries) {
  SortedEntries sorted;
  for (const Entry& entry : entries) {
    const auto replaces_it = [&](const Entry& newer) {
      if (entry.fault == RecordFault::too_new || entry.is_denied) return false;
      if (newer.record.is_incidental && entry.fault == RecordFault::none && !entry.record.is_incidental) return false;
      return (entry.fault == RecordFault::damaged || is_same_variant(newer.record, entry.record)) &&
             newer.damage().empty();
    };
    const auto newer = std::ranges::find_if(sorted.current, replaces_it);
    if (newer == sorted.current.end()) {
      sorted.current.push_back(entry);
    } else {
      sorted.replaced.emplace_back(entry, newer->folder);
    }
  }
  return sorted;
}

}  // namespace opsbuild
