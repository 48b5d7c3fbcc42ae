// nvcc pastes paths into its own shell commands and splits options at commas, so no quoting gets `$`, `"` or `,`
// through it. Such a path is given to it through a link with a plain name, in the folder where it runs.
//
// Links also keep the place of the sources and of the environment out of a command. Its output, and its key in a
// compiler cache, are then the same from any folder.
#pragma once

#include <map>
#include <string>

#include "support/files.hpp"

namespace opsbuild {

bool is_plain(std::string_view text);

class PlainPaths {
 public:
  // `path` itself if it is plain, else a relative path through a link. Touches no file.
  std::string of(const fs::path& path);

  // `path` through a link to the deepest of the `roots` that holds it, else as it is. `roots` is by a link's name.
  std::string through(const std::map<std::string, fs::path>& roots, const fs::path& path);

  void add(const std::string& link, const fs::path& target) { links_[link] = target; }

  void create_in(const fs::path& folder) const;

  // `text` with the real paths in place of the links.
  std::string restore(std::string text) const;
  // The same for one path, which can have a link only at its start.
  std::string real_path(std::string path) const;

 private:
  std::map<std::string, fs::path> links_;
};

// nvcc also pastes in the real path of the file that it compiles, where no link can hide it. So an odd source is
// compiled through a one-line file that includes it, and that file needs a safe home: `preferred`, if it is one.
fs::path folder_for_nvcc(const fs::path& preferred);

// `PlainPaths::of`, with the link made at once.
std::string plain_path_in(const fs::path& folder, const fs::path& path);

}  // namespace opsbuild
