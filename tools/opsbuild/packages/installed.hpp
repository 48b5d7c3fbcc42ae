// Finds the packages that are installed for a Python, and the shared libraries of each.
//
// It reads what the installers have left: .dist-info and .egg-info folders, conda's records, and the files by which an
// editable install points at its sources. It opens no library, and runs nothing.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// The installer's direct_url.json. A package from an index has none, and then `url` is empty.
struct PackageOrigin {
  std::string url = {};  // as it is recorded, so it may hold a password
  std::string subdirectory = {};
  std::string vcs = {};  // such as "git"; empty for an archive or a folder
  std::string commit = {};
  bool is_editable = false;
  std::string hash = {};  // of an archive, as in "sha256=..."

  // Empty unless it is a file or a folder of this machine.
  fs::path local_path() const;
};

struct InstalledFile {
  fs::path path;
  std::optional<uint64_t> size_bytes = {};  // by the installer's record

  bool operator==(const InstalledFile&) const = default;
};

// To judge libraries that no installer knows, fill in `name`, `root` and `libraries`.
struct InstalledPackage {
  std::string name;
  std::string version = {};
  fs::path root = {};           // the folder on sys.path that it is installed in
  fs::path info = {};           // its .dist-info or .egg-info folder; empty if only conda knows it
  std::string installer = {};   // "pip", "uv", "conda" or empty
  std::string conda_name = {};  // conda's own name for it, such as "pytorch"
  PackageOrigin origin = {};
  Strings requirements = {};  // those that hold with no extra, as in "torch==2.10.0"
  // It was not published for other machines: it is editable, or has the plain tag `linux`, which PyPI does not take.
  bool is_built_from_source = false;
  std::vector<InstalledFile> libraries = {};  // every file that is named like one, whatever it uses
  std::string record_fault = {};              // what is wrong with its RECORD; `libraries` are then from its folders
};
using InstalledPackages = std::vector<InstalledPackage>;

// Sorted by name. Of two with one name it gives the one that Python would import.
InstalledPackages find_installed_packages(const Python& python);

// The package that a .dist-info or .egg-info folder describes, as in an unpacked wheel.
InstalledPackage read_installed_package(const fs::path& info);

// Null if there is none. Letter case, `-`, `_` and `.` make no difference.
const InstalledPackage* package_named(const InstalledPackages& packages, std::string_view name);

// The files below `folder` that are named like shared libraries, sorted.
std::vector<InstalledFile> libraries_below(const fs::path& folder);

}  // namespace opsbuild
