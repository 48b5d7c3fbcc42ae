#include "prefix/loadability.hpp"

#include <fmt/format.h>

#include <set>

#include "prefix/fit.hpp"
#include "support/dependencies.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

void strike_out_symbols_of(const Elf& library, std::set<std::string>& missing) {
  for (const std::string& symbol : library.versioned_defined) missing.erase(symbol);
  for (const std::string& symbol : missing.empty() ? Strings() : library.defined) {
    missing.erase(symbol);
    // A library with no versions at all serves every version.
    if (library.defined_versions.empty())
      missing.erase(missing.lower_bound(symbol + "@"), missing.lower_bound(symbol + "A"));
  }
}

}  // namespace

std::optional<Problem> has_loader_variable(const fs::path& path) {
  const auto found =
      search("(\\$(ORIGIN|LIB|PLATFORM))([^A-Za-z0-9_]|$)|(\\$\\{(ORIGIN|LIB|PLATFORM)\\})", path.native());
  if (!found) return std::nullopt;
  return Problem{
      fmt::format("its path has `{}{}` in it, which the dynamic loader takes for a variable", (*found)[1], (*found)[4]),
      "rename that folder", Kind::path_quoting};
}

Problem noexec_problem(const fs::path& library) {
  return {fmt::format("its library is on {}, which is mounted noexec", mount_point(library).string()),
          "move the prefix to another file system, or remount that one with `exec`", Kind::noexec_mount};
}

std::optional<Problem> lacking_sanitizer(const Strings& dependencies) {
  const auto runtime = std::ranges::find_if(dependencies, is_sanitizer_runtime);
  if (runtime == dependencies.end() || has_text(variable("LD_PRELOAD"), runtime->substr(0, runtime->find(".so"))))
    return std::nullopt;
  return Problem{
      fmt::format("it is built with a sanitizer, so {} must be loaded before all else", *runtime),
      fmt::format("start the job with `LD_PRELOAD=\"{} libstdc++.so.6\" ASAN_OPTIONS=detect_leaks=0`", *runtime),
      Kind::sanitizer};
}

Problem missing_library_problem(const std::string& name, const Torch& torch) {
  const std::string how =
      name.starts_with("libcurand.") ? fmt::format(" with `{}`", toolkit_install_command("curand", torch.cuda)) : "";
  return {fmt::format("it needs {}, which is not on the library path", name),
          fmt::format("install that library{}, or add its folder to LD_LIBRARY_PATH", how), Kind::runtime_lib_missing};
}

std::optional<Problem> refused_stack(const Elf& elf, const Platform& platform, const std::string& rebuild) {
  if (!elf.wants_executable_stack || older(platform.runtimes.glibc, "2.41") ||
      has_text(variable("GLIBC_TUNABLES"), "rtld.execstack=2")) {
    return std::nullopt;
  }
  return Problem{"it needs an executable stack, which this system refuses",
                 fmt::format("build it again with `{}`", rebuild), Kind::executable_stack};
}

std::optional<Problem> why_unloadable(const fs::path& library, const Strings& borrowed, const Platform& platform,
                                      const std::string& rebuild) {
  if (is_noexec(library)) return noexec_problem(library);
  if (std::optional<Problem> problem = has_loader_variable(library)) return problem;

  std::vector<Dependency> libraries =
      added_dependencies(library, platform.runtimes.libraries, platform.torch.nvidia_dirs,
                         borrowed.empty() ? Symbols::skip : Symbols::read);
  SymbolVersions versions = platform.runtimes.versions;
  std::set<std::string> missing(borrowed.begin(), borrowed.end());
  for (const Dependency& found : libraries) {
    if (found.file.empty()) return missing_library_problem(found.name, platform.torch);
    if (found.elf.family.empty()) {
      return Problem{fmt::format("it needs {}, and {} is damaged or no library", found.name, found.file.string()),
                     "install that library again", Kind::truncated_library};
    }
    versions[found.name] = found.elf.defined_versions;
    strike_out_symbols_of(found.elf, missing);
  }

  libraries.insert(libraries.begin(), {"", library, try_read_elf(library, Symbols::skip).value_or(Elf())});
  for (const Dependency& found : libraries) {
    if (std::optional<Problem> problem = version_misfit(found.elf.needed_versions, versions, rebuild)) return problem;
    if (std::optional<Problem> problem = refused_stack(found.elf, platform, rebuild)) return problem;
  }
  // With this torch, a symbol may come from a library that torch loads.
  for (const auto& [name, file] : missing.empty() ? std::map<std::string, fs::path>() : platform.runtimes.libraries) {
    if (std::ranges::none_of(libraries,
                             [&soname = name](const Dependency& user) { return has_item(user.elf.needed, soname); }))
      continue;
    strike_out_symbols_of(try_read_elf(file, Symbols::read).value_or(Elf()), missing);
  }
  if (missing.empty()) return std::nullopt;
  return Problem{fmt::format("it needs `{}`, which the libraries here lack", demangle(*missing.begin())),
                 fmt::format("install the version that it was built with, or build it again with `{}`", rebuild)};
}

}  // namespace opsbuild
