#include "experiment/private_copy.hpp"

namespace opsbuild {
namespace {

void link_entries(const fs::path& folder, const fs::path& copy) {
  if (fs::is_symlink(copy)) fs::remove(copy);
  fs::create_directories(copy);
  for (const fs::path& entry : list_folder(folder)) {
    if (!is_taken(copy / entry.filename())) fs::create_symlink(entry, copy / entry.filename());
  }
}

void link_way_to(const fs::path& root, const fs::path& copy, const fs::path& path) {
  fs::path inner;
  for (const fs::path& part : path) {
    link_entries(root / inner, inner.empty() ? copy : copy / inner);
    inner /= part;
  }
}

}  // namespace

void make_private(const fs::path& root, const fs::path& copy, const fs::path& file) {
  link_way_to(root, copy, file);
  if (fs::is_symlink(copy / file)) replace_file(copy / file, read_file(root / file));
}

void make_private_folders(const fs::path& root, const fs::path& copy, const fs::path& folder) {
  link_way_to(root, copy, folder);
  for (Paths waiting = {folder}; !waiting.empty();) {
    const fs::path next = std::move(waiting.back());
    waiting.pop_back();
    link_entries(root / next, copy / next);
    for (const fs::path& entry : list_folder(root / next)) {
      const bool is_foreign = entry.filename().native().starts_with('.') || is_taken(entry / "pyvenv.cfg") ||
                              is_taken(entry / "conda-meta") || is_within(copy, entry);
      if (is_folder(entry) && !fs::is_symlink(entry) && !is_foreign) waiting.push_back(next / entry.filename());
    }
  }
}

}  // namespace opsbuild
