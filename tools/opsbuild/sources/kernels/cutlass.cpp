#include "sources/kernels/cutlass.hpp"

#include <fmt/format.h>

#include "machine/libraries.hpp"

namespace opsbuild {
namespace {

// Empty if its files do not say. version.h came with 3.4.1.
std::string release_of_cutlass(const fs::path& include_dir) {
  const std::string header = try_read_file(include_dir / "cutlass/version.h").value_or("");
  const auto major = search("^#define CUTLASS_MAJOR ([0-9]+)", header);
  const auto minor = search("^#define CUTLASS_MINOR ([0-9]+)", header);
  if (major && minor) return (*major)[1] + "." + (*minor)[1];
  const std::string cmake = try_read_file(include_dir.parent_path() / "CMakeLists.txt").value_or("");
  return search("^project\\(CUTLASS VERSION ([0-9]+\\.[0-9]+)", cmake).value_or(Strings(2))[1];
}

// The one that kernel-builder takes.
std::string tag_of_cutlass(const std::string& release) {
  static const std::map<std::string, int> kPatches = {{"3.5", 1}, {"3.9", 2}, {"4.4", 2}, {"4.5", 2}};
  return fmt::format("v{}.{}", release, kPatches.contains(release) ? kPatches.at(release) : 0);
}

}  // namespace

std::optional<Problem> cutlass_obstacle(const Strings& releases, const Machine& machine) {
  if (releases.empty()) return std::nullopt;
  const Package package = find_package("cutlass", machine);
  // A package in /usr has no folder of its own on the include path.
  const fs::path headers = package.include_dirs.empty() ? "/usr/include" : package.include_dirs[0];
  const std::string found = package.problem ? "" : release_of_cutlass(headers);
  if (has_item(releases, found)) return std::nullopt;
  // PyPI has few of the releases that projects name.
  const std::string fix = fmt::format(
      "run `git clone --depth 1 --branch {} https://github.com/NVIDIA/cutlass`, and set CUTLASS_PATH to that folder",
      tag_of_cutlass(releases[0]));
  if (package.problem) return Problem{package.problem->cause, fix, Kind::dev_package_missing};
  return Problem{fmt::format("it is written for CUTLASS {}, and {} has {}", releases[0], headers.string(),
                             found.empty() ? "a release that does not state its number" : found),
                 fix, Kind::dev_package_missing};
}

}  // namespace opsbuild
