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
  // `**` follows links to folders, and takes each folder once.
  Paths expand(const fs::path& base, const fs::path& pattern);

  // The folders that a pattern has passed over so far, because this user may not list them.
  const Paths& unreadable() const { return unreadable_; }

 private:
  const Strings& names_in(const fs::path& folder);
  void add_folders_below(const fs::path& top, Paths& found);

  std::map<std::string, Strings> listings_;
  Paths unreadable_;
};

inline Paths glob(const fs::path& base, const fs::path& pattern) {
  return Globber().expand(base, pattern);
}

}  // namespace opsbuild
