#include "report/packages.hpp"

#include <fmt/format.h>

#include <set>

#include "diagnose/load.hpp"
#include "prefix/loadability.hpp"
#include "support/elf.hpp"

namespace opsbuild {
namespace {

bool is_named_as_torchs(const std::string& file_name) {
  const auto name = search("^lib(.*)\\.so$", file_name);
  return name && is_torchs_library((*name)[1]);
}

// `info` is a package's .dist-info folder. PyPI takes no wheel with the plain tag `linux`, which every build gives.
std::map<fs::path, Elf> libraries_built_from_source(const fs::path& info) {
  std::map<fs::path, Elf> libraries;
  if (!search("^Tag: .*-linux_", try_read_file(info / "WHEEL").value_or(""))) return libraries;
  for (const std::string& line : split(try_read_file(info / "RECORD").value_or(""), "\r\n")) {
    const fs::path file = info.parent_path() / line.substr(0, line.find(','));
    if (file.extension() == ".so") libraries[file] = try_read_elf(file, Symbols::read).value_or(Elf());
  }
  return libraries;
}

std::set<std::string> symbols_of_torch(const Torch& torch) {
  std::set<std::string> symbols;
  for (const fs::path& folder : torch.library_dirs) {
    for (const fs::path& file : list_folder(folder)) {
      if (!is_named_as_torchs(file.filename())) continue;
      const Strings defined = try_read_elf(file, Symbols::read).value_or(Elf()).defined;
      symbols.insert(defined.begin(), defined.end());
    }
  }
  return symbols;
}

std::optional<Problem> why_package_is_unfit(const std::string& name, const std::map<fs::path, Elf>& libraries,
                                            const std::set<std::string>& in_torch, const Platform& platform) {
  const std::string rebuild =
      fmt::format("opsbuild run -- pip install --force-reinstall --no-deps --no-binary {0} {0}", name);
  for (const auto& [file, elf] : libraries) {
    if (elf.family.empty()) {
      return Problem{file.string() + " is missing or damaged", fmt::format("build it again with `{}`", rebuild),
                     Kind::truncated_library};
    }
    for (const std::string& symbol : elf.undefined) {
      const auto defines_it = [&](const auto& other) { return has_item(other.second.defined, symbol); };
      if (!is_torch_cxx_symbol(symbol) || in_torch.contains(symbol) || std::ranges::any_of(libraries, defines_it))
        continue;
      return Problem{fmt::format("{} needs `{}`, which torch {} does not have", file.filename().string(),
                                 demangle(symbol), platform.torch.version),
                     fmt::format("build it again with `{}`", rebuild), Kind::torch_changed};
    }
    if (std::optional<Problem> problem = why_unloadable(file, {}, platform, rebuild)) return problem;
  }
  return std::nullopt;
}

}  // namespace

std::vector<BuiltPackage> find_built_packages(const Platform& platform) {
  std::vector<BuiltPackage> packages;
  if (platform.torch.root.empty()) return packages;
  std::set<std::string> in_torch;
  for (const fs::path& folder : platform.python.search_path) {
    for (const fs::path& info : list_folder(folder)) {
      const std::string stem = info.stem();
      const std::string name = stem.substr(0, stem.find('-'));
      if (info.extension() != ".dist-info" || name == "torch") continue;
      const std::map<fs::path, Elf> libraries = libraries_built_from_source(info);
      const auto uses_torch = [](const auto& library) {
        return std::ranges::any_of(library.second.needed, is_named_as_torchs);
      };
      if (std::ranges::none_of(libraries, uses_torch) || std::ranges::count(packages, name, &BuiltPackage::name) > 0)
        continue;
      if (in_torch.empty()) in_torch = symbols_of_torch(platform.torch);
      packages.push_back({name, why_package_is_unfit(name, libraries, in_torch, platform)});
    }
  }
  return packages;
}

}  // namespace opsbuild
