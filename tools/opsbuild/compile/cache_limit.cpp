#include "compile/cache_limit.hpp"

#include <fmt/format.h>

#include <chrono>
#include <map>

namespace opsbuild {

uint64_t cache_limit_bytes() {
  const std::string text = variable("OPSBUILD_CACHE_GB");
  if (text.empty()) return 5'000'000'000;
  if (const auto number = search("^([0-9]{1,6}(\\.[0-9]+)?) *(gb?)?$", lowercase(text))) {
    return static_cast<uint64_t>(std::stod((*number)[1]) * 1e9);
  }
  throw usage_error(fmt::format("OPSBUILD_CACHE_GB is `{}`, which is not a number of gigabytes", text),
                    "set it to a number such as 5, or unset it");
}

void trim_cache(const fs::path& build_dir, uint64_t limit_bytes) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  std::error_code gone;
  for (const auto& [folder, own_names] : {std::pair{"objects", "-[0-9a-f]{20}\\.o(\\.json|\\.remarks|\\.experience)?$"},
                                          {"logs", "-[0-9a-f]{20}\\.log$"}}) {
    for (const fs::path& file : list_folder(build_dir / folder)) {
      if (search(own_names, file.filename().string())) newest_first.emplace(fs::last_write_time(file, gone), file);
    }
  }
  const fs::file_time_type cutoff = fs::file_time_type::clock::now() - std::chrono::hours(30 * 24);
  uint64_t kept_bytes = 0;
  for (const auto& [used, file] : newest_first) {
    const uint64_t size_bytes = fs::file_size(file, gone);
    if (gone) continue;
    if (std::is_lt(used <=> cutoff) || kept_bytes + size_bytes > limit_bytes) {
      fs::remove(file, gone);
    } else {
      kept_bytes += size_bytes;
    }
  }
}

}  // namespace opsbuild
