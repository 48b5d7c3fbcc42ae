#include "support/snapshot.hpp"

#include <sys/stat.h>

#include "support/elf.hpp"

namespace opsbuild {

void add_state(Snapshot& snapshot, const std::string& path, const std::string& state) {
  const auto [entry, is_new] = snapshot.emplace(path, state);
  if (is_new || entry->second == state || (state == kPresent && entry->second != kAbsent)) return;
  entry->second = entry->second == kPresent && state != kAbsent ? state : kChangedDuringBuild;
}

const std::string& FileHashes::of(const std::string& file) {
  const auto [entry, is_new] = hashes_.try_emplace(file);
  if (is_new) entry->second = hash_file(file);
  return entry->second;
}

bool FileHashes::exists(const std::string& path) {
  const auto [entry, is_new] = existing_.try_emplace(path);
  struct stat status {};
  if (is_new) entry->second = stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) == path.ends_with('/');
  return entry->second;
}

bool FileHashes::holds(const std::string& path, const std::string& state) {
  if (is_content_hash(state)) return of(path) == state;
  if (!state.starts_with(kSoname)) return exists(path) == (state == kPresent);
  const std::optional<Elf> library = try_read_elf(path, Symbols::skip);
  return library && kSoname + library->soname == state;
}

bool FileHashes::unchanged(const Snapshot& snapshot) {
  return std::ranges::all_of(snapshot, [&](const auto& entry) { return holds(entry.first, entry.second); });
}

}  // namespace opsbuild
