#include "session/suspicions.hpp"

#include <fmt/format.h>

#include "session/build_tree.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Why CMake cannot use that cache, or would build with the wrong tools; empty if nothing shows.
std::string what_is_stale(const fs::path& folder, const Machine& machine) {
  const std::string cache = try_read_file(folder / "CMakeCache.txt").value_or("");
  const fs::path made_in = cmake_setting(cache, "CMAKE_CACHEFILE_DIR");
  if (!made_in.empty() && resolved(made_in) != resolved(folder)) return "it was made in " + made_in.string();
  for (const char* name : {"CMAKE_HOME_DIRECTORY", "CMAKE_MAKE_PROGRAM", "CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER",
                           "CMAKE_CUDA_COMPILER", "CUDA_TOOLKIT_ROOT_DIR", "Torch_DIR", "Caffe2_DIR"}) {
    const fs::path path = cmake_setting(cache, name);
    if (path.is_absolute() && !is_file(path) && !is_folder(path))
      return fmt::format("its {} is {}, which is gone", name, path.string());
  }
  if (const fs::path torch = cmake_setting(cache, "Torch_DIR");
      torch.is_absolute() && !is_within(resolved(torch), resolved(machine.torch.root)))
    return "it has another torch, " + torch.string();
  const fs::path nvcc = cmake_setting(cache, "CMAKE_CUDA_COMPILER");
  const bool is_ours = resolved(nvcc) == resolved(machine.toolkit.nvcc) ||
                       has_text(nvcc.native(), "/toolkits/cuda-" + machine.toolkit.version);
  return nvcc.is_absolute() && machine.cuda_wanted && !is_ours ? "it has another nvcc, " + nvcc.string() : "";
}

// Projects build in folders such as build, build/temp.linux-x86_64 or _skbuild/linux/cmake-build.
void add_cmake_folders(const fs::path& folder, int depth, Paths& found) {
  if (is_file(folder / "CMakeCache.txt")) return found.push_back(folder);
  for (const fs::path& inner : depth == 0 ? Paths() : list_folder(folder)) {
    const bool is_likely =
        has_text(inner.filename().native(), "build") || depth < 3 || is_file(inner / "CMakeCache.txt");
    if (is_likely && is_folder(inner)) add_cmake_folders(inner, depth - 1, found);
  }
}

}  // namespace

std::vector<Problem> find_suspicions(const fs::path& project, const Machine& machine) {
  std::vector<Problem> problems;
  const auto has = [&](const char* name) { return is_file(project / name); };
  if (std::ranges::none_of(std::array{"CMakeLists.txt", "setup.py", "pyproject.toml", "Makefile", "meson.build"}, has))
    return problems;
  Paths caches;
  add_cmake_folders(project, 3, caches);
  for (const fs::path& folder : caches) {
    if (const std::string reason = what_is_stale(folder, machine); !reason.empty()) {
      problems.push_back({fmt::format("an earlier build has left a CMake cache in {}, and {}", folder.string(), reason),
                          fmt::format("delete it with `rm -r {}`, and build again",
                                      shell_join({folder / "CMakeCache.txt", folder / "CMakeFiles"}))});
    }
  }
  Strings empty;
  for (const std::string& line : split(try_read_file(project / ".gitmodules").value_or(""), "\r\n")) {
    const auto path = search("^[ \t]*path[ \t]*=[ \t]*\"?([^\"]*[^\" \t])", line);
    if (path && is_folder(project / (*path)[1]) && list_folder(project / (*path)[1]).empty())
      empty.push_back((*path)[1]);
  }
  if (!empty.empty()) {
    problems.push_back(
        {fmt::format("the project's submodule{} {} {} empty", empty.size() == 1 ? "" : "s", name_list(empty),
                     empty.size() == 1 ? "is" : "are"),
         is_taken(project / ".git")
             ? fmt::format("run `git -C {} submodule update --init --recursive`", shell_quote(project.native()))
             : "an archive of a repository lacks them, so fetch the project with `git clone --recursive`"});
  }
  return problems;
}

void note_suspicions(const fs::path& project, const Session& session) {
  for (const Problem& problem : find_suspicions(project, session.machine()))
    note_event(session.folder(), {.what = protocol::Happening::suspicion,
                                  .problem = protocol::Told::of(problem),
                                  .package = project.filename()});
}

}  // namespace opsbuild
