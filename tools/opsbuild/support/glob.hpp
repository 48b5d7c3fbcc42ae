// File patterns: `*`, `?` and `[...]` within a name, and `**` for any depth of folders.
#pragma once

#include <map>
#include <string>

#include "support/files.hpp"

namespace opsbuild {

// Lists each folder once, however many patterns pass through it.
class Globber {
 public:
  // What matches, sorted. `base` is never read as a pattern, and neither is a name that exists as it is typed.
  Paths expand(const fs::path& base, const fs::path& pattern);

 private:
  const Strings& names_in(const fs::path& folder);
  void add_folders_below(const fs::path& folder, Paths& found);

  std::map<std::string, Strings> listings_;
};

inline Paths glob(const fs::path& base, const fs::path& pattern) {
  return Globber().expand(base, pattern);
}

}  // namespace opsbuild
