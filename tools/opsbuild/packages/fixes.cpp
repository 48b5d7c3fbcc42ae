#include "packages/fixes.hpp"

#include <fmt/format.h>

#include "packages/metadata.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {

std::string package_rebuild_command(const InstalledPackage& package, const std::string& options) {
  return fmt::format("opsbuild doctor --fix {}{}", shell_quote(package.name), options);
}

std::string package_fix(const PackageVerdict& verdict, const std::string& pinned_torch, const Platform& platform,
                        const std::string& options) {
  const InstalledPackage& package = verdict.package;
  const Kind kind = verdict.problem.value_or(Problem()).kind;
  const bool is_damaged = verdict.remedy == Remedy::reinstall;
  const bool is_torch = canonical_package_name(package.name) == "torch";
  if (package.info.empty() && package.installer.empty())
    return is_damaged ? "copy or build it again" : "build it again here, with this Python and this torch";
  if (package.installer == "conda") {
    const std::string name = shell_quote(package.conda_name.empty() ? package.name : package.conda_name);
    return is_damaged ? fmt::format("install it again with `conda install --force-reinstall {}`", name)
                      : fmt::format(
                            "let conda choose a build that fits, with `conda update {}`; it sees only a torch "
                            "that it has installed itself",
                            name);
  }
  const std::string install = package.installer == "uv" ? "uv pip install" : "pip install";
  const std::string rebuild = package_rebuild_command(package, options);
  // The installer finds the release that goes with a torch only where each release names its torch. Some that do are
  // published with the tag of a build from source.
  const bool names_its_torch = required_versions(package.requirements, "torch").value_or("").starts_with("==");
  // `opsbuild wheel` has added the pin of its own, to a source that may do for any torch.
  const bool is_a_teams = !is_damaged && is_file(package.info / "opsbuild.json");
  const bool has_source = package.origin.url.empty() ? is_a_teams || (package.is_built_from_source && !names_its_torch)
                                                     : !package.origin.url.ends_with(".whl");
  if (is_torch && kind == Kind::arch_not_built) return "install a torch that is built with a CUDA for that GPU";
  if (is_torch || (is_damaged && !has_source)) {
    if (is_damaged && !package.origin.url.empty()) return "install its wheel again, with --force-reinstall --no-deps";
    return fmt::format("install it again with `{} --force-reinstall {}{}`", install, is_damaged ? "--no-deps " : "",
                       shell_quote(package.name + "==" + package.version));
  }
  if (has_source) return fmt::format("build it again with `{}`", rebuild);

  const std::string name = shell_quote(package.name);
  const std::string torch = platform.torch.version.substr(0, platform.torch.version.find('+'));
  const std::string or_rebuild = fmt::format("or build this one from source with `{}`", rebuild);
  const bool is_for_another_torch =
      names_its_torch && !pinned_torch.empty() && !accepts_torch(package, torch) &&
      (kind == Kind::torch_changed || kind == Kind::cxx11_abi || kind == Kind::cuda_major_mismatch);
  if (kind == Kind::cuda_major_mismatch && !is_for_another_torch) {
    return fmt::format("install a release of it for CUDA {}, or a torch for its CUDA, {}",
                       Version(platform.torch.cuda).first(), or_rebuild);
  }
  if (kind == Kind::torch_cpu_only) return "install a CUDA build of torch, or a CPU build of this package";
  if (kind != Kind::torch_changed && kind != Kind::cxx11_abi && !is_for_another_torch)
    return "install a release that is made for this machine, " + or_rebuild;
  if (is_for_another_torch) {
    return fmt::format("install the release for this torch with `{} {} torch=={}`, or go back to torch {}", install,
                       name, torch, pinned_torch);
  }
  return fmt::format("install a release that is made for torch {}, {}", torch, or_rebuild);
}

}  // namespace opsbuild
