// Puts a new build of a package, which an installer has laid out in a scratch folder, in the place of the old one.
//
// pip would first uninstall the old one, and a kill would then leave neither. So the files that differ go through one
// Swap, and the others are not touched.
#pragma once

#include "packages/verdict.hpp"

namespace opsbuild {

// What the installer noted of the old one's origin is kept, and so is every file that another package lists too.
// Of an editable package only the libraries are replaced. Throws, with nothing changed, if it cannot be done.
void replace_package(const PackageVerdict& old, const InstalledPackage& staged, const InstalledPackages& installed);

// Copies of an editable package's libraries. They lie among its sources, where its own build may write over them.
// If we are killed while this exists, a process of its own puts them back.
class KeptLibraries {
 public:
  KeptLibraries(const InstalledPackage& package, const fs::path& scratch);
  KeptLibraries(const KeptLibraries&) = delete;
  KeptLibraries& operator=(const KeptLibraries&) = delete;
  ~KeptLibraries();

  void restore() const;

 private:
  // It stays mapped, because once we are dead any other command may delete our scratch folder.
  struct Copy {
    explicit Copy(const fs::path& file) : content(file), mode(fs::status(file).permissions()) {}
    MappedFile content;
    fs::perms mode;
  };

  [[noreturn]] void guard();

  fs::path root_;
  std::map<fs::path, Copy> copies_;  // by the library's place
  Descriptor guards_end_;
  Descriptor our_end_;
  pid_t guard_ = -1;
};

}  // namespace opsbuild
