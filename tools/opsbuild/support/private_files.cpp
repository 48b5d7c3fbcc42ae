#include "support/private_files.hpp"

namespace opsbuild {

fs::path users_cache() {
  const std::string cache = variable("XDG_CACHE_HOME");
  return cache.empty() ? fs::path(variable("HOME")) / ".cache/opsbuild" : fs::path(cache) / "opsbuild";
}

void make_private_folder(const fs::path& folder) {
  std::error_code reported_by_the_first_write;
  fs::create_directories(folder.parent_path(), reported_by_the_first_write);
  if (mkdir(folder.c_str(), S_IRWXU) == 0) return;
  fs::permissions(folder, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  reported_by_the_first_write);
}

}  // namespace opsbuild
