#include "prefix/oldest_builds.hpp"

#include <fmt/format.h>

#include "support/files.hpp"

namespace opsbuild {
namespace {

constexpr std::string_view kOneFolder = "./include/";

}  // namespace

Snapshot by_header_names(const Snapshot& system) {
  Snapshot named;
  for (const auto& [path, state] : system) {
    const auto folder = search(".*/(include|python3\\.[0-9]+[a-z]*|c\\+\\+/[0-9.]+|[a-z0-9_]+-linux-gnu)/", path);
    if (folder) named[std::string(kOneFolder) + path.substr((*folder)[0].size())] = state;
  }
  return named;
}

std::string doubt_about_searches(const Paths& own_files, const Strings& folders, const Snapshot& system) {
  std::set<std::string> read;
  std::set<std::string> searched(folders.begin(), folders.end());
  std::set<std::string> names;
  for (const fs::path& file : own_files) {
    const std::string path = resolved(file);
    if (has_text(try_read_file(path).value_or(""), "__has_include"))
      return path + " tests for a header, and its build does not say what was found";
    read.insert(path);
    searched.insert(fs::path(path).parent_path());
    for (size_t cut = path.find('/'); cut != std::string::npos; cut = path.find('/', cut + 1))
      names.insert(path.substr(cut + 1));
  }
  for (const auto& [path, state] : by_header_names(system)) names.insert(path.substr(kOneFolder.size()));
  for (const std::string& folder : searched) {
    for (const std::string& name : names) {
      const std::string path = fmt::format("{}/{}", folder, name);
      if (is_file(path) && !read.contains(resolved(path))) return path + " may hide a header that its build read";
    }
  }
  return "";
}

}  // namespace opsbuild
