#include "session/aftermath.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "diagnose/load.hpp"
#include "machine/platform.hpp"
#include "machine/torch.hpp"
#include "packages/fixes.hpp"
#include "packages/metadata.hpp"
#include "session/products.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

using protocol::UsedTorch;

UsedTorch torch_now_in(const fs::path& root) {
  const auto version = search("^__version__ *= *['\"]([^'\"]+)", try_read_file(root / "version.py").value_or(""));
  return {root, version ? (*version)[1] : "",
          try_read_elf(root / "lib/libtorch_cpu.so", Symbols::skip).value_or(Elf()).build_id};
}

bool is_same_torch(const UsedTorch& used, const UsedTorch& other) {
  return used.version == other.version && (used.build_id.empty() || used.build_id == other.build_id);
}

void judge_torches(const Platform& start, const Torch& found, Tally& tally) {
  const std::string python = start.python.executable;
  const UsedTorch users{found.root, found.version, found.build_id};
  for (const auto& [name, used] : tally.torches) {
    const bool was_users = used.root == start.torch.root || used.root == users.root;
    const UsedTorch now = was_users ? users : torch_now_in(used.root);
    const bool was_temporary = !was_users && now.version.empty();
    if (!was_temporary && !is_same_torch(used, now)) {
      const std::string other = now.version.empty()           ? "nothing"
                                : now.version == used.version ? "another build of that version"
                                                              : now.version;
      tally.replaced_torch = {
          fmt::format("the command has replaced torch {}, which the extensions were built against, with {}",
                      used.version, other),
          "build them again with `--force-reinstall --no-deps`, or put that torch back", Kind::torch_changed};
    } else if (!is_same_torch(used, users)) {
      const Problem problem{fmt::format("an extension was built against torch {} in {}, and not against the {} of {}",
                                        used.version, used.root, users.version, python),
                            was_temporary ? "turn the installer's build isolation off, so that it builds with yours"
                                          : "if that is meant, name that environment with --python",
                            Kind::torch_changed};
      append_new(was_temporary ? tally.defects : tally.warnings, problem);
    }
  }
}

// The GPUs that the user builds for, which need not be this machine's.
Host host_meant_by(const Session& session, const Platform& platform) {
  const Request& request = session.setup().request;
  if (request.cuda == Cuda::left_out) return host_of(platform, Driver());
  const Archs& archs = request.targets.archs;
  if (request.targets.archs_are_named && !archs.empty()) return host_with_gpus(platform, archs);
  // An image often sets TORCH_CUDA_ARCH_LIST to all that a build might need, which few ready wheels cover.
  Host host = host_of(platform, session.machine().driver);
  std::erase_if(host.gpus, [&](int gpu) {
    const auto serves_it = [&](const Arch& arch) { return arch.cubin_runs_on(gpu, platform.torch.cuda); };
    return !archs.empty() && std::ranges::none_of(archs, serves_it);
  });
  return host;
}

bool is_built_against(const PackageVerdict& verdict, const Torch& torch) {
  return std::ranges::any_of(verdict.libraries, [&](const LibraryVerdict& library) {
    return is_file(library.path) && torch_note_in(MappedFile(library.path).bytes()) == note_of(torch);
  });
}

// Such a library can find all its symbols in the new torch, and still compute with the layouts of the old one.
bool may_be_built_for_another_torch(const PackageVerdict& verdict) {
  const auto is_silent = [](const LibraryVerdict& library) {
    const Strings needed = try_read_elf(library.path, Symbols::read).value_or(Elf()).undefined;
    return std::ranges::any_of(needed, [](const std::string& symbol) { return is_torch_cxx_symbol(symbol); }) &&
           !torch_note_in(MappedFile(library.path).bytes());
  };
  return !verdict.problem && verdict.package.is_built_from_source && verdict.package.name != "torch" &&
         std::ranges::any_of(verdict.libraries, is_silent);
}

void warn_of_earlier_builds(const PackageVerdicts& verdicts, const InstallMarks& fresh, const std::string& options,
                            Tally& tally) {
  Strings names;
  for (const PackageVerdict& verdict : verdicts) {
    if (!fresh.contains(verdict.package.info) && may_be_built_for_another_torch(verdict))
      names.push_back(verdict.package.name);
  }
  if (names.empty()) return;
  tally.warnings.push_back(
      {fmt::format("the command has changed torch, and {} had been built from source before that, with no note of its "
                   "torch; it can load and still give wrong results",
                   name_list(names)),
       fmt::format("unless it was built for this very torch, run `opsbuild doctor --fix --force {}{}`",
                   shell_join(names), options),
       Kind::torch_changed});
}

// All that a change of torch has broken is one problem.
void tell_of_new_torch(const PackageVerdicts& broken, const std::string& change, const std::string& options,
                       Tally& tally) {
  Strings names;
  std::string reasons;
  for (const PackageVerdict& verdict : broken) {
    names.push_back(verdict.package.name);
    reasons += fmt::format("\n  {}: {}", verdict.package.name, verdict.problem.value_or(Problem()).cause);
  }
  const Problem problem{
      fmt::format("the command has replaced {}, and {} cannot work with that:{}", change, name_list(names), reasons),
      fmt::format("`opsbuild doctor --fix{}` rebuilds what it can, and says how to replace the rest", options),
      Kind::torch_changed};
  if (tally.replaced_torch) {
    tally.replaced_torch = problem;
  } else {
    tally.defects.push_back(problem);
  }
}

void tell_of_new_package(const PackageVerdict& verdict, const Session& session, const Torch& torch,
                         const std::string& options, Tally& tally) {
  const InstalledPackage& package = verdict.package;
  Problem problem = verdict.problem.value_or(Problem()).after(
      fmt::format("the command has installed `{}` {}, which cannot work here: ", package.name, package.version));
  const auto is_its = [&](const auto& lack) {
    return canonical_package_name(lack.second) == canonical_package_name(package.name);
  };
  if (const auto told = std::ranges::find_if(tally.lacking_gpus, is_its);
      told != tally.lacking_gpus.end() && problem.kind == Kind::arch_not_built) {
    problem.fix = told->first.fix;
    std::erase_if(tally.lacking_gpus, is_its);
  } else if ((tally.has_built || tally.has_served_a_tool) && is_built_against(verdict, torch)) {
    // The load test has told whether it loads, and GPUs that the user has named were checked against the build's flags.
    if (problem.kind != Kind::arch_not_built || !session.setup().request.targets.archs.empty()) return;
  } else if (!tally.forcing_variables.empty() && verdict.remedy == Remedy::rebuild &&
             !package.origin.url.ends_with(".whl") && (package.is_built_from_source || !package.origin.url.empty())) {
    problem.cause += ". It was not compiled here: a setup.py has fetched a ready wheel";
    problem.fix =
        fmt::format("build it with `{}`, or set {}=TRUE and install it again with --force-reinstall --no-deps",
                    package_rebuild_command(package, options), join(tally.forcing_variables, "=TRUE "));
  }
  // A later step of an image's build may well install the library that is missing.
  (verdict.remedy == Remedy::change_the_rest ? tally.warnings : tally.defects).push_back(problem);
}

}  // namespace

InstallMarks read_install_marks(const Python& python) {
  InstallMarks marks;
  for (const fs::path& folder : python.search_path) {
    for (const fs::path& info : list_folder(folder)) {
      struct stat status {};
      if ((info.extension() == ".dist-info" || info.extension() == ".egg-info") && stat(info.c_str(), &status) == 0)
        marks[info] = fmt::format("{} {}.{}", status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    }
  }
  return marks;
}

void judge_aftermath(const Session& session, const InstallMarks& before, const std::string& options, Tally& tally) {
  const Platform& start = session.machine();
  const Platform now = probe_platform({start.python.executable, ""});
  judge_torches(start, now.torch, tally);
  if (now.python.problem) return;

  const bool has_new_torch = now.torch.version != start.torch.version || now.torch.build_id != start.torch.build_id;
  InstallMarks fresh = read_install_marks(now.python);
  std::erase_if(fresh,
                [&](const auto& mark) { return before.contains(mark.first) && before.at(mark.first) == mark.second; });
  // Whoever runs a command that then does nothing at all is often trying to mend a package.
  const bool was_idle = !has_new_torch && fresh.empty() && tally.saw_nothing();
  if (!has_new_torch && fresh.empty() && !was_idle) return;

  const InstalledPackages installed = find_installed_packages(now.python);
  InstalledPackages chosen = installed;
  if (!has_new_torch && !was_idle)
    std::erase_if(chosen, [&](const InstalledPackage& package) { return !fresh.contains(package.info); });
  const Host host = was_idle ? host_of(now, Driver()) : host_meant_by(session, now);
  PackageVerdicts broken = judge_packages(chosen, installed, now, host, options, GpuCodeWanted::to_judge_gpus);
  if (has_new_torch) warn_of_earlier_builds(broken, fresh, options, tally);
  std::erase_if(broken, [](const PackageVerdict& verdict) { return !verdict.problem; });

  PackageVerdicts broken_by_torch;
  for (const PackageVerdict& verdict : broken) {
    const bool is_fresh = fresh.contains(verdict.package.info);
    if (has_new_torch && is_at_odds_with_torch(verdict.problem.value_or(Problem())) &&
        !(is_fresh && start.torch.version.empty())) {
      broken_by_torch.push_back(verdict);
    } else if (is_fresh) {
      tell_of_new_package(verdict, session, now.torch, options, tally);
    } else {
      tally.warnings.push_back(verdict.problem.value_or(Problem()).after(
          fmt::format("`{}` was installed earlier, and cannot work here: ", verdict.package.name)));
    }
  }
  const auto named = [](const Torch& torch) { return torch.version.empty() ? "nothing" : torch.version; };
  const std::string change = fmt::format("torch {} with {}", named(start.torch), named(now.torch));
  if (!broken_by_torch.empty()) tell_of_new_torch(broken_by_torch, change, options, tally);
}

}  // namespace opsbuild
