#include "support/plain_paths.hpp"

#include "support/hash.hpp"

namespace opsbuild {

bool is_plain(std::string_view text) {
  return std::ranges::all_of(text, [](const char& c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || has_text("_-+=/.@", {&c, 1});
  });
}

std::string PlainPaths::of(const fs::path& path) {
  if (is_plain(path.native())) return path;
  fs::path target = path;
  while (is_plain(target.filename().native())) target = target.parent_path();
  const std::string ending = is_plain(target.extension().native()) ? target.extension().string() : "";
  const std::string link = "link-" + hash_text(target.native()).substr(0, 16) + ending;
  links_[link] = target;
  return link + path.native().substr(target.native().size());
}

std::string PlainPaths::through(const std::map<std::string, fs::path>& roots, const fs::path& path) {
  std::string best;
  size_t best_length = 1;
  for (const auto& [link, root] : roots) {
    if (root.native().size() <= best_length || !(path.native() + "/").starts_with(root.native() + "/")) continue;
    best = link;
    best_length = root.native().size();
  }
  // Ops with different roots may share a plan, and then a link's name may be taken already.
  if (best.empty() || links_.emplace(best, roots.at(best)).first->second != roots.at(best)) return path;
  return best + path.native().substr(best_length);
}

void PlainPaths::create_in(const fs::path& folder) const {
  for (const auto& [link, target] : links_) replace_link(folder / link, target);
}

std::string PlainPaths::restore(std::string text) const {
  for (const auto& [link, target] : links_) {
    const std::string dotted = "./" + link;
    text = replace_all(replace_all(std::move(text), dotted, link), link, target.native());
  }
  return text;
}

std::string PlainPaths::real_path(std::string path) const {
  while (path.starts_with("./")) path.erase(0, 2);
  const auto link = links_.find(path.substr(0, path.find('/')));
  return link == links_.end() ? path : link->second.native() + path.substr(link->first.size());
}

fs::path folder_for_nvcc(const fs::path& preferred) {
  for (const fs::path& folder : {preferred, temporary_root()}) {
    if (resolved(folder).native().find_first_of("$`\\\"") == std::string::npos) return folder;
  }
  return "/tmp";
}

std::string plain_path_in(const fs::path& folder, const fs::path& path) {
  PlainPaths paths;
  std::string plain = paths.of(path);
  paths.create_in(folder);
  return plain;
}

}  // namespace opsbuild
