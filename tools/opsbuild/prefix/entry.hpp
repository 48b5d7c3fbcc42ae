// An entry holds the files that another tool, such as Triton, has compiled for one of its keys.
//
//   entries/<group>/<key>/<time>-<hash>/entry.json   its record
//                                      /files/       the tool's files, in any folders
//
// A group, as "triton.kernels", is one row of the report. <key> is a hash of the tool's key, so a job finds an entry
// by listing one small folder, however many there are. <time> is that of publication in nanoseconds, and <hash> is of
// the content. The folder appears by one rename and never changes. A job takes the newest that is whole and fits.
// `remove` only renames entry.json to withdrawn.json, because a job may be about to open the files. An entry.json
// that comes back, as when pip installs the pack again, counts whatever lies beside it.
//
// The format is stored in users' prefixes, and _tools/entries.py reads it too. A later release may add keys.
#pragma once

#include "prefix/prefix.hpp"

namespace opsbuild {

inline constexpr const char* kEntryFile = "entry.json";
inline constexpr const char* kWithdrawnEntryFile = "withdrawn.json";

// The release of the tool that an entry is for. The content of `file` stands for it.
struct ToolRelease {
  std::string package, release;
  std::string file;      // as "triton/__init__.py", below a folder of Python's search path
  std::string checksum;  // `Checksum::text`; empty if the tool has no such file

  bool operator==(const ToolRelease&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ToolRelease, package, release, file, checksum)

struct EntryRecord {
  ToolRelease tool;
  Needs needs;
  std::map<std::string, Checksum> files;
  std::map<std::string, std::string> notes;  // only the tool's adapter reads them
  std::string command;                       // that records it again
  bool is_incidental = false;                // nobody asked for it, so no report fails for want of it
};

std::string entry_text(const EntryRecord& record);
// Sets `record` unless there is a fault.
RecordFault parse_entry(std::string_view text, EntryRecord& record);

struct Entry {
  fs::path folder;
  EntryRecord record = {};
  RecordFault fault = RecordFault::none;
  bool is_denied = false;  // this user may not read its record

  fs::path file(const std::string& name) const { return folder / "files" / name; }
  Paths libraries() const;  // the files that end in .so
  int64_t published_ns() const;
  std::string content_hash() const;

  // How it differs from what was published, as a clause; empty if it does not. It reads every file.
  std::string damage() const;
};
using Entries = std::vector<Entry>;

std::string entry_folder_name(int64_t published_ns, const std::string& content_hash);

// Whether they are for the same machines, so that no job has a use for the older one. An adapter can keep two apart
// with the note "variant", as for calls that differ only in their folders of headers.
bool is_same_variant(const EntryRecord& one, const EntryRecord& other);

// "1 entry", "2 entries".
std::string entry_count(size_t count);

bool is_group_name(const std::string& name);
bool is_key_name(const std::string& name);

// Those that hold an entry, or that this user may not list; sorted.
Strings entry_groups(const Prefix& prefix);
// The folders of a group's keys.
Paths entry_keys(const Prefix& prefix, const std::string& group);
// The newest first.
Entries read_entries(const fs::path& key_folder, const char* record_file = kEntryFile);

// A key's entries, by whether a newer one that is whole has taken their place.
struct SortedEntries {
  Entries current;
  std::vector<std::pair<Entry, fs::path>> replaced;  // each with the folder of that newer one
};
SortedEntries sort_out(const Entries& entries);

}  // namespace opsbuild
