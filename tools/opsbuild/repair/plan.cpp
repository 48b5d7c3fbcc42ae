#include "repair/plan.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "packages/metadata.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// A token may stand before the host, or in the query.
std::string address_without_secrets(const std::string& url) {
  const auto parts = search("^([a-zA-Z+]+://)([^/]*@)?([^?#]*)", url);
  return parts ? (*parts)[1] + (*parts)[3] : "its recorded address";
}

bool is_a_wheel(const PackageOrigin& origin) {
  return address_without_secrets(origin.url).ends_with(".whl");
}

std::string requirement_of(const InstalledPackage& package, bool is_same_file) {
  const PackageOrigin& origin = package.origin;
  // An index has a release's source under its plain version, whatever label a build has added.
  if (origin.url.empty())
    return package.name + "==" + (is_same_file ? package.version : public_version(package.version));
  std::string url = replace_all(origin.url, " ", "%20");
  if (!origin.vcs.empty()) url = fmt::format("{}+{}@{}", origin.vcs, url, origin.commit);
  Strings fragment;
  if (!origin.hash.empty()) fragment.push_back(origin.hash);
  if (!origin.subdirectory.empty()) fragment.push_back("subdirectory=" + origin.subdirectory);
  if (!fragment.empty()) url += "#" + join(fragment, "&");
  // After a name, pip 23 takes no repository's URL that lacks a host.
  return url.starts_with(origin.vcs + "+file:") ? url : package.name + " @ " + url;
}

// Its code is written for that torch, as torchvision's is. A wheel of `opsbuild wheel` names its torch in its label.
bool is_released_for_one_torch(const PackageVerdict& verdict) {
  const InstalledPackage& package = verdict.package;
  const bool advises_another_release = !has_text(verdict.problem.value_or(Problem()).fix, "doctor --fix");
  const std::string label = package.version.substr(public_version(package.version).size());
  return advises_another_release && package.origin.url.empty() && torch_named_in(label).empty() &&
         required_versions(package.requirements, "torch").value_or("").starts_with("==");
}

// Why it cannot be rebuilt; empty if it can.
std::string obstacle_to_repair(const PackageVerdict& verdict, const RepairPlan& plan) {
  const InstalledPackage& package = verdict.package;
  const fs::path local = package.origin.local_path();
  const bool has_record = is_file(package.info / "RECORD") || package.installer == "pip" || package.installer == "uv";
  if (canonical_package_name(package.name) == "torch") return "opsbuild never changes torch";
  if (package.installer == "conda") return "conda has installed it, and keeps its own account of the files";
  if (verdict.remedy == Remedy::change_the_rest)
    return "another build would most likely fail in the same way, though --force tries one";
  if (!package.origin.is_editable && (package.info.extension() != ".dist-info" || !has_record))
    return "its installer has left no list of its files";
  if (plan.requirement.find_first_of("\r\n") != std::string::npos || plan.requirement.starts_with('-'))
    return "the record of its origin is damaged";
  if (!plan.may_be_ready_made && is_a_wheel(package.origin))
    return fmt::format("it came as the ready wheel {}, which has no source", plan.origin);
  if (!local.empty() && !is_taken(local)) return fmt::format("it came from {}, which is gone", plan.origin);
  if (!plan.may_be_ready_made && !plan.has_wheels && is_released_for_one_torch(verdict))
    return "each of its releases is written for one torch";
  return "";
}

// The environment may serve other machines too, so no GPU is dropped that torch itself can still use.
Archs archs_to_keep(const PackageVerdict& verdict, const Torch& torch, const Host& host) {
  Archs archs;
  bool has_gpu_code = false;
  for (const LibraryVerdict& library : verdict.libraries) {
    for (const std::string& text : library.gpu_archs) {
      const Arch arch = parse_arch(text).value_or(Arch());
      const auto serves_it = [&](const Arch& torchs) { return torchs.cubin_runs_on(arch.number, torch.cuda); };
      if (std::ranges::any_of(torch.archs, serves_it)) archs.push_back(arch);
      has_gpu_code = true;
    }
  }
  if (!has_gpu_code || torch.cuda.empty()) return {};
  for (const int gpu : usable_gpus(host)) {
    if (std::ranges::none_of(archs, [&](const Arch& arch) { return arch.cubin_runs_on(gpu, torch.cuda); }))
      archs.push_back({gpu, ""});
  }
  return normalized(archs);
}

}  // namespace

std::string public_version(const std::string& version) {
  return version.substr(0, version.find('+'));
}

std::string how_to_replace(const PackageVerdict& verdict, const Platform& platform) {
  std::string doctors = verdict.problem.value_or(Problem()).fix;
  if (!has_text(doctors, "doctor --fix")) return doctors;
  const InstalledPackage& package = verdict.package;
  return fmt::format(
      "install a release of it that is made for torch {}, or build it with `opsbuild run -- {} install "
      "--force-reinstall --no-deps SOURCE`, where SOURCE is its folder, its repository as git+URL, or `--no-binary {} "
      "{}` if an index has its source",
      platform.torch.version, package.installer == "uv" ? "uv pip" : "pip", shell_quote(package.name),
      shell_quote(package.name + "==" + public_version(package.version)));
}

RepairPlan plan_repair(const PackageVerdict& verdict, const Platform& platform, const Host& host, bool has_wheels) {
  const InstalledPackage& package = verdict.package;
  const PackageOrigin& origin = package.origin;
  RepairPlan plan{.is_from_index = origin.url.empty(),
                  .has_wheels = has_wheels,
                  .archs = archs_to_keep(verdict, platform.torch, host)};
  plan.may_be_ready_made = verdict.remedy == Remedy::reinstall &&
                           (is_a_wheel(origin) || (plan.is_from_index && !package.is_built_from_source));
  plan.requirement = requirement_of(package, plan.may_be_ready_made);
  plan.origin = origin.local_path().empty() ? address_without_secrets(origin.url) : origin.local_path().string();
  if (plan.is_from_index) plan.origin = "the index";
  if (!origin.vcs.empty()) plan.origin += " at commit " + origin.commit.substr(0, 12);

  const Kind kind = verdict.problem.value_or(Problem()).kind;
  if (const std::string obstacle = obstacle_to_repair(verdict, plan); !obstacle.empty()) {
    plan.refusal = {obstacle, how_to_replace(verdict, platform), kind};
  } else if (access(package.root.c_str(), W_OK) != 0) {
    plan.refusal = {fmt::format("this user may not write to {}", package.root.string()),
                    "run `opsbuild doctor --fix` as the owner of that environment", kind};
  }
  return plan;
}

PackageVerdicts in_order_of_repair(const PackageVerdicts& verdicts) {
  PackageVerdicts ordered;
  Strings seen;
  const std::function<void(const PackageVerdict&)> add = [&](const PackageVerdict& verdict) {
    if (!verdict.problem || has_item(seen, verdict.package.name)) return;
    seen.push_back(verdict.package.name);
    for (const PackageVerdict& other : verdicts) {
      if (required_versions(verdict.package.requirements, canonical_package_name(other.package.name))) add(other);
    }
    ordered.push_back(verdict);
  };
  std::ranges::for_each(verdicts, add);
  return ordered;
}

}  // namespace opsbuild
