#include "prefix/entry_upkeep.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "prefix/in_use.hpp"

namespace opsbuild {
namespace {

// Writes the entry's folder below `staging`, and returns it with the checksums of what was written.
Entry stage_entry(EntryRecord record, const fs::path& files, const ScratchFolder& staging, Strings& hashes) {
  Entry staged{staging.path() / "entry"};
  for (auto& [name, checksum] : record.files) {
    const std::string content = read_file(files / name);
    write_file(staged.file(name), content, Flush::to_disk);
    forbid_writing(staged.file(name));
    checksum = checksum_file(staged.file(name)).value();
    hashes.push_back(hash_text(content));
  }
  staged.record = std::move(record);
  return staged;
}

// Another publisher may have put the same entry there, where locks are not honoured.
void move_into_place(const Entry& staged, const fs::path& folder) {
  fs::create_directories(folder.parent_path());
  std::error_code error;
  fs::rename(staged.folder, folder, error);
  if (error && !is_folder(folder)) throw fs::filesystem_error("", folder, error);
}

int64_t time_after(const Entries& entries) {
  return publication_time(entries.empty() ? 0 : entries.front().published_ns());
}

// Returns how the copy is damaged; empty if it is whole.
std::string copy_entry(const Entry& entry, const fs::path& key_folder, const Prefix& prefix) {
  const ScratchFolder staging(prefix.staging(), Access::as_umask_allows);
  Strings hashes;
  const Entry staged = stage_entry(entry.record, entry.file(""), staging, hashes);
  if (staged.record.files != entry.record.files) return entry.folder.string() + " changed while it was copied";
  // The text is kept as it is, since it may have keys that this release does not know.
  write_file(staged.folder / kEntryFile, read_file(entry.folder / kEntryFile), Flush::to_disk);
  const FileLock lock = lock_for_change(prefix);
  // A damaged copy keeps its place, because a job may be reading it.
  const bool is_free = !is_taken(key_folder / entry.folder.filename());
  const int64_t time_ns = is_free ? entry.published_ns() : time_after(read_entries(key_folder));
  move_into_place(staged, key_folder / entry_folder_name(time_ns, entry.content_hash()));
  return "";
}

bool has_as_good(const fs::path& key_folder, const Entry& offer) {
  return std::ranges::any_of(read_entries(key_folder), [&](const Entry& present) {
    return is_same_variant(present.record, offer.record) && present.published_ns() >= offer.published_ns() &&
           (offer.record.is_incidental || !present.record.is_incidental) && present.damage().empty();
  });
}

// When it came to be where it is, or was withdrawn. Neither `cp -a` nor tar can set that time back.
std::chrono::system_clock::time_point last_change_of(const fs::path& folder) {
  struct stat status {};
  if (stat(folder.c_str(), &status) != 0) return std::chrono::system_clock::time_point::max();
  return std::chrono::system_clock::from_time_t(status.st_ctime);
}

}  // namespace

bool publish_entry(const std::string& group, const std::string& key, EntryRecord record, const fs::path& files,
                   const Prefix& prefix) {
  const ScratchFolder staging(prefix.staging(), Access::as_umask_allows);
  Strings hashes;
  const Entry staged = stage_entry(std::move(record), files, staging, hashes);
  const std::string text = entry_text(staged.record);
  if (EntryRecord read; parse_entry(text, read) != RecordFault::none || !is_group_name(group) || !is_key_name(key))
    throw Error(
        {fmt::format("`{}` has a name, or a record, that a prefix cannot hold", group), "give it a shorter name"});
  write_file(staged.folder / kEntryFile, text, Flush::to_disk);
  hashes.push_back(text);
  const std::string content_hash = hash_words(hashes);

  const FileLock lock = lock_for_change(prefix);
  const fs::path key_folder = prefix.entries() / group / key;
  const Entries before = read_entries(key_folder);
  const auto last = std::ranges::find_if(before, [&](const Entry& entry) {
    return entry.fault == RecordFault::damaged || is_same_variant(entry.record, staged.record);
  });
  if (last != before.end()) {
    const bool would_demote = staged.record.is_incidental && !last->record.is_incidental;
    if ((would_demote || content_hash.starts_with(last->content_hash())) && last->damage().empty()) return false;
  }
  move_into_place(staged, key_folder / entry_folder_name(time_after(before), content_hash));
  return true;
}

void merge_entries(const std::vector<Prefix>& sources, const Prefix& prefix, Effect effect, Merged& merged) {
  std::map<std::string, size_t> published;
  for (const Prefix& source : sources) {
    for (const std::string& group : entry_groups(source)) {
      const auto leave_out = [&](const Problem& problem) {
        append_new(merged.errors, problem.after(fmt::format("an entry of `{}` is left out: ", group)));
      };
      if (is_denied(source.entries() / group)) leave_out(may_not_read(source.entries() / group, source.root()));
      for (const fs::path& key : entry_keys(source, group)) {
        if (is_denied(key)) leave_out(may_not_read(key, source.root()));
        const fs::path key_folder = prefix.entries() / group / key.filename();
        for (const Entry& entry : sort_out(read_entries(key)).current) {
          if (entry.fault == RecordFault::too_new) {
            leave_out({"it was published by a newer opsbuild", "upgrade opsbuild"});
          } else if (entry.fault == RecordFault::none && has_as_good(key_folder, entry)) {
            ++merged.unchanged;
          } else if (std::string damage = entry.damage();
                     !damage.empty() ||
                     (effect == Effect::apply && !(damage = copy_entry(entry, key_folder, prefix)).empty())) {
            leave_out({damage, "record it again in " + source.root().string(), Kind::truncated_library});
          } else {
            ++published[group];
          }
        }
      }
    }
  }
  for (const auto& [group, count] : published)
    merged.published.push_back(fmt::format("{} ({})", group, entry_count(count)));
}

void withdraw_group(const std::string& group, const Prefix& prefix) {
  const FileLock lock = lock_for_change(prefix);
  for (const fs::path& key : entry_keys(prefix, group)) {
    for (const Entry& entry : read_entries(key)) {
      if (!is_taken(entry.folder / kEntryFile)) write_file(entry.folder / kEntryFile, "");
      fs::rename(entry.folder / kEntryFile, entry.folder / kWithdrawnEntryFile);
    }
  }
}

void prune_entries(const Prefix& prefix, std::chrono::seconds age, Jobs jobs, Effect effect, Pruned& pruned) {
  const auto cutoff = std::chrono::system_clock::now() - age;
  const std::string shared = jobs == Jobs::may_be_running ? why_shared(prefix.root()) : "";
  const auto prune_entry = [&](const Entry& entry, const fs::path& trash) {
    const std::string name =
        fmt::format("{}-{}", entry.folder.parent_path().parent_path().filename().string(), entry.content_hash());
    std::set<fs::path> folders;
    uint64_t size_bytes = 0;
    for (const auto& [file, checksum] : entry.record.files) {
      folders.insert(entry.file(file).parent_path());
      size_bytes += checksum.size_bytes;
    }
    if (jobs == Jobs::may_be_running && (!shared.empty() || std::ranges::any_of(folders, is_open_here))) {
      pruned.spared.push_back(name);
      pruned.why_shared = shared;
      return;
    }
    if (effect == Effect::apply) fs::rename(entry.folder, trash / unique_name());
    pruned.builds.push_back(name);
    pruned.size_bytes += size_bytes;
  };

  if (!is_folder(prefix.entries())) return;
  const ScratchFolder trash(effect == Effect::apply ? prefix.staging() : temporary_root());
  const FileLock lock = effect == Effect::apply ? lock_for_change(prefix) : FileLock("");
  for (const fs::path& group : list_folder(prefix.entries())) {
    const Paths keys = is_group_name(group.filename()) ? entry_keys(prefix, group.filename()) : Paths();
    for (const fs::path& key : keys) {
      for (const auto& [entry, newer] : sort_out(read_entries(key)).replaced) {
        if (last_change_of(newer) <= cutoff) prune_entry(entry, trash.path());
      }
      for (const Entry& entry : read_entries(key, kWithdrawnEntryFile)) {
        const bool is_back = is_taken(entry.folder / kEntryFile);
        if (!is_back && last_change_of(entry.folder) <= cutoff) prune_entry(entry, trash.path());
      }
      if (effect == Effect::apply) rmdir(key.c_str());  // if it is empty
    }
    if (effect == Effect::apply && is_group_name(group.filename())) rmdir(group.c_str());
  }
}

}  // namespace opsbuild
