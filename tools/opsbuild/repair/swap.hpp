// Changes many files of an installed package as one, so that it is wholly old or wholly new wherever a kill lands.
//
// A package has several files, and a rename changes only one name. So both versions of each file go into the folder
// .opsbuild-repair of site-packages, and the file's own name becomes a link that leads through `current`:
//
//   old/N, new/N   file number N; absent on the side that lacks it, where the link then leads nowhere
//   current        a link to `old`, until one rename makes it a link to `new`
//   places.json    where each number belongs
//
// Afterwards each link is replaced by the file that it leads to. The package works at every step, and the next Swap in
// that site-packages clears away what a killed one has left. No file is rewritten, so running jobs keep theirs.
#pragma once

#include "support/files.hpp"

namespace opsbuild {

class Swap {
 public:
  // Waits for any other Swap in that folder.
  explicit Swap(const fs::path& site_packages);
  Swap(const Swap&) = delete;
  Swap& operator=(const Swap&) = delete;
  // Without a finished `commit`, everything is as it was.
  ~Swap();

  // These only prepare. Each place is named once.
  void write(const fs::path& place, std::string_view content, fs::perms mode);
  void remove(const fs::path& place);
  // For the folder of a package's metadata, whose name has the version. It is renamed when the files are new.
  void rename_afterwards(const fs::path& folder, const fs::path& new_name);

  void commit();

  // Whether a killed Swap has left anything there.
  static bool is_unfinished(const fs::path& site_packages);

 private:
  void replace_links_by_files() const;

  FileLock lock_;
  fs::path folder_;
  Strings places_;
  Strings renamed_;  // empty, or the folder and its new path
};

}  // namespace opsbuild
