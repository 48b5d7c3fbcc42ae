#include "repair/swap.hpp"

#include "support/json.hpp"

namespace opsbuild {
namespace {

constexpr const char* kSwapFolder = ".opsbuild-repair";

struct SwapJournal {
  Strings places;
  Strings renamed;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SwapJournal, places, renamed)

// The name is fixed, so that one which a kill has left can be found.
fs::path draft_beside(const fs::path& place) {
  return place.parent_path() / ("." + place.filename().string() + ".opsbuild-draft");
}

// An editable package's files may be on another file system, which only a copy can reach.
void link_or_copy(const fs::path& file, const fs::path& name) {
  std::error_code refused;
  fs::create_hard_link(file, name, refused);
  if (!refused) return;
  write_file(name, MappedFile(file).bytes(), Flush::to_disk);
  fs::permissions(name, fs::status(file).permissions());
}

fs::path target_of(const fs::path& link) {
  std::error_code is_no_link;
  return fs::read_symlink(link, is_no_link);
}

void remove_empty_parents(const fs::path& file) {
  std::error_code is_not_empty;
  fs::path folder = file.parent_path();
  while (!fs::is_symlink(folder) && fs::remove(folder, is_not_empty)) folder = folder.parent_path();
}

}  // namespace

Swap::Swap(const fs::path& site_packages) : lock_(site_packages), folder_(resolved(site_packages) / kSwapFolder) {
  replace_links_by_files();
}

Swap::~Swap() {
  try {
    replace_links_by_files();
  } catch (const std::exception&) {
    // The links still lead to one whole version, and the next Swap tries again.
  }
}

bool Swap::is_unfinished(const fs::path& site_packages) {
  return is_taken(site_packages / kSwapFolder);
}

void Swap::write(const fs::path& place, std::string_view content, fs::perms mode) {
  const fs::path file = folder_ / "new" / std::to_string(places_.size());
  write_file(file, content, Flush::to_disk);
  fs::permissions(file, mode);
  places_.push_back(place);
}

void Swap::remove(const fs::path& place) {
  places_.push_back(place);
}

void Swap::rename_afterwards(const fs::path& folder, const fs::path& new_name) {
  if (folder.filename() != new_name) renamed_ = {folder, folder.parent_path() / new_name};
}

void Swap::commit() {
  fs::create_directories(folder_ / "old");
  for (size_t i = 0; i < places_.size(); ++i) {
    const fs::path kept = folder_ / "old" / std::to_string(i);
    if (fs::is_symlink(places_[i])) {
      fs::create_symlink(resolved(places_[i]), kept);
    } else if (is_taken(places_[i])) {
      link_or_copy(places_[i], kept);
    }
  }
  fs::create_symlink("old", folder_ / "current");
  replace_file(folder_ / "places.json", stored_text(SwapJournal{places_, renamed_}), Flush::to_disk);

  for (size_t i = 0; i < places_.size(); ++i) {
    const fs::path draft = draft_beside(places_[i]);
    fs::create_directories(draft.parent_path());
    fs::create_symlink(folder_ / "current" / std::to_string(i), draft);
    fs::rename(draft, places_[i]);
  }
  replace_link(folder_ / "current", "new");
  replace_links_by_files();
}

void Swap::replace_links_by_files() const {
  if (!is_taken(folder_)) return;
  const SwapJournal journal = read_as<SwapJournal>(folder_ / "places.json").value_or(SwapJournal());
  for (size_t i = 0; i < journal.places.size(); ++i) {
    const fs::path place = journal.places[i];
    const fs::path file = folder_ / "current" / std::to_string(i);
    const fs::path draft = draft_beside(place);
    if (is_taken(draft)) fs::remove(draft);
    // Since a kill, an installer may have put another file there.
    if (target_of(place) == file && is_taken(file)) {
      link_or_copy(file, draft);
      fs::rename(draft, place);
    } else if (target_of(place) == file) {
      fs::remove(place);
    }
    if (!is_taken(place)) remove_empty_parents(place);
  }
  const Strings& renamed = journal.renamed;
  if (target_of(folder_ / "current") == "new" && renamed.size() == 2 && is_taken(renamed[0]) && !is_taken(renamed[1]))
    fs::rename(renamed[0], renamed[1]);
  fs::remove(folder_ / "places.json");
  fs::remove_all(folder_);
}

}  // namespace opsbuild
