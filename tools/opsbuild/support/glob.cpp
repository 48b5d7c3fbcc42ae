#include "support/glob.hpp"

#include <fnmatch.h>

namespace opsbuild {

const Strings& Globber::names_in(const fs::path& folder) {
  const auto [listing, is_new] = listings_.try_emplace(folder.string());
  if (is_new) {
    for (const fs::path& entry : list_folder(folder)) listing->second.push_back(entry.filename());
  }
  return listing->second;
}

void Globber::add_folders_below(const fs::path& folder, Paths& found) {
  found.push_back(folder);
  for (const std::string& name : names_in(folder)) {
    std::error_code unreadable;
    const bool real_folder = fs::is_directory(fs::symlink_status(folder / name, unreadable));
    if (real_folder && !name.starts_with('.')) add_folders_below(folder / name, found);
  }
}

Paths Globber::expand(const fs::path& base, const fs::path& pattern) {
  Paths matches = {pattern.is_absolute() ? fs::path("/") : base};
  for (const fs::path& part : pattern.relative_path()) {
    if (part.empty() || part == ".") continue;
    const std::string& text = part.native();
    const std::string stem = text.substr(0, text.find_first_of("*?["));
    Paths next;
    for (const fs::path& folder : matches) {
      std::error_code unreadable;
      if (text == "**") {
        add_folders_below(folder, next);
      } else if (fs::exists(folder / part, unreadable)) {
        next.push_back(text == ".." ? resolved(folder / part) : folder / part);
      } else if (stem != text) {
        const Strings& names = names_in(folder);
        for (auto it = std::ranges::lower_bound(names, stem); it != names.end() && it->starts_with(stem); ++it) {
          if (fnmatch(text.c_str(), it->c_str(), FNM_PERIOD | FNM_NOESCAPE) == 0) next.push_back(folder / *it);
        }
      }
    }
    std::sort(next.begin(), next.end());
    next.erase(std::unique(next.begin(), next.end()), next.end());
    matches = std::move(next);
  }
  return matches;
}

}  // namespace opsbuild
