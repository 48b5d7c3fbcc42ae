#include "support/glob.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <deque>
#include <set>

namespace opsbuild {

const Strings& Globber::names_in(const fs::path& folder) {
  const auto [listing, is_new] = listings_.try_emplace(folder.string());
  if (is_new) {
    if (is_folder(folder) && access(folder.c_str(), R_OK | X_OK) != 0) unreadable_.push_back(folder);
    for (const fs::path& entry : list_folder(folder)) listing->second.push_back(entry.filename());
  }
  return listing->second;
}

void Globber::add_folders_below(const fs::path& top, Paths& found) {
  // Links wait until the real folders are done, so that a folder which is reached both ways keeps its real name.
  std::deque<fs::path> waiting = {top};
  std::set<fs::path> seen;
  const fs::path real_top = resolved(top) / "";
  while (!waiting.empty()) {
    const fs::path folder = std::move(waiting.front());
    waiting.pop_front();
    const fs::path real = resolved(folder) / "";
    const bool leads_back = real != real_top && real_top.native().starts_with(real.native());
    if (leads_back || !seen.insert(real).second) continue;
    found.push_back(folder);
    for (const std::string& name : names_in(folder)) {
      std::error_code unreadable;
      if (name.starts_with('.') || name == "__pycache__" || !is_folder(folder / name)) continue;
      // A build folder inside the project has our own links, to torch among others.
      if (fs::is_symlink(folder / name, unreadable) && search("^opsbuild\\.|^link-[0-9a-f]{16}", name)) continue;
      waiting.insert(fs::is_symlink(folder / name, unreadable) ? waiting.end() : waiting.begin(), folder / name);
    }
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
        next.push_back(text == ".." ? fs::path(tidied(folder / part)) : folder / part);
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
