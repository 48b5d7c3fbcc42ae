#include "repair/repair.hpp"

#include <fmt/format.h>

#include "build/op_tests.hpp"
#include "packages/alternatives.hpp"
#include "packages/metadata.hpp"
#include "pipeline/inspection.hpp"
#include "repair/replacement.hpp"
#include "support/console.hpp"
#include "support/glob.hpp"
#include "support/hash.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

struct Installer {
  std::string name;
  Strings words;  // up to the options that pip and uv share
};

// The one that installed the package comes first, because its settings name the user's indexes.
Installer choose_installer(const InstalledPackage& package, const InstalledPackages& installed, const Python& python,
                           const fs::path& scratch) {
  const fs::path own_uv = python.executable.parent_path() / "uv";
  const fs::path uv = is_program(own_uv) ? own_uv : find_program("uv");
  const bool has_pip = package_named(installed, "pip") != nullptr;
  if (!uv.empty() && (package.installer == "uv" || !has_pip))
    return {"uv", {uv, "pip", "install", "--python", python.executable, "--link-mode", "copy"}};
  Strings words = {python.executable, "-m", "pip"};
  if (!has_pip) {
    const Outcome made = run({{python.executable, "-m", "venv", scratch / "pip"}});
    if (!made.ok()) {
      throw Error({fmt::format("there is neither pip nor uv, and `python -m venv` {}", made.summary()),
                   "put uv on PATH, or install pip in that environment"});
    }
    words = {scratch / "pip/bin/python", "-m", "pip", "--python", python.executable};
  }
  append(words, {"install", "--ignore-installed", "--no-user", "--no-compile", "--no-warn-script-location"});
  return {"pip", words};
}

bool has_code_for_gpus(const PackageVerdict& verdict) {
  return std::ranges::any_of(verdict.libraries, [](const LibraryVerdict& each) { return !each.gpu_archs.empty(); });
}

// The extensions of `old` that `fresh` lacks. A ready wheel also has copies of other projects' libraries, and one
// extension for each CUDA or torch, which a build does not make.
Strings lost_extensions(const PackageVerdict& old, const InstalledPackage& fresh, bool is_cuda_wanted) {
  const auto family = [](const fs::path& file) {
    const std::string name = file.filename();
    return family_of_library(name.substr(0, name.find('.')));
  };
  Strings made;
  for (const InstalledFile& file : fresh.libraries) made.push_back(family(file.path));
  Strings lost;
  for (const LibraryVerdict& library : old.libraries) {
    const bool is_copy = library.path.extension() != ".so" || library.path.parent_path().extension() == ".libs";
    if (!is_copy && (is_cuda_wanted || library.gpu_archs.empty()) && !has_item(made, family(library.path)))
      append_new(lost, library.path.filename().string());
  }
  return lost;
}

Strings hashes_of_libraries(const InstalledPackage& package) {
  Strings hashes;
  for (const InstalledFile& library : package.libraries) {
    if (is_file(library.path)) hashes.push_back(hash_file(library.path));
  }
  return hashes;
}

// Call `run` once.
class Repairer {
 public:
  Repairer(const PackageVerdict& old, const RepairPlan& plan, const Platform& platform, const Host& host,
           const std::function<std::unique_ptr<Session>()>& open_session)
      : old_(old),
        plan_(plan),
        platform_(platform),
        host_(host),
        open_session_(open_session),
        old_hashes_(hashes_of_libraries(old.package)),
        installed_(find_installed_packages(platform.python)),
        scratch_(temporary_root()) {}

  Repair run() {
    const KeptLibraries kept(old_.package, scratch_.path());
    try {
      const std::optional<InstalledPackage> staged = build();
      if (staged) replace_package(old_, *staged, installed_);
    } catch (const Error& error) {
      result_.failure = error.problem();
    } catch (const fs::filesystem_error& error) {
      result_.failure = file_problem(error);
    } catch (const Interrupted&) {
      kept.restore();
      throw;
    }
    if (result_.failure || result_.stop_signal != 0) kept.restore();
    return result_;
  }

 private:
  enum class Wheel { may_be_ready_made, is_built };

  // A tested build; empty if we were told to stop.
  std::optional<InstalledPackage> build() {
    installer_ = choose_installer(old_.package, installed_, platform_.python, scratch_.path());
    write_file(scratch_.path() / "requirement.txt", plan_.requirement + "\n");
    if (plan_.may_be_ready_made) return attempt(Wheel::may_be_ready_made);
    // On a miss among the team's wheels, the installer may take the same unfit one from the index.
    if (plan_.is_from_index && plan_.has_wheels) {
      try {
        return attempt(Wheel::may_be_ready_made);
      } catch (const Error&) {
        if (!result_.tally.failures.empty() || result_.tally.has_built || !result_.tally.bad_wheels.empty()) throw;
      }
    }
    try {
      return attempt(Wheel::is_built);
    } catch (const Error&) {
      // A setup.py may have fetched a ready wheel, which saves hours where it fits.
      const Strings forcing = result_.tally.forcing_variables;
      if (forcing.empty() || !result_.tally.saw_nothing()) throw;
      print_note(fmt::format("opsbuild: trying again with {}=TRUE, so that it compiles", join(forcing, "=TRUE ")));
      for (const std::string& name : forcing) variables_[name] = "TRUE";
    }
    return attempt(Wheel::is_built);
  }

  std::optional<InstalledPackage> attempt(Wheel wheel) {
    Strings options =
        wheel == Wheel::is_built && plan_.is_from_index ? Strings{"--no-binary", old_.package.name} : Strings();
    Outcome outcome = install(options);
    // The first install may have had no isolation either, as on a machine with no index for the build's requirements.
    if (!outcome.ok() && outcome.our_signal == 0 && result_.tally.saw_nothing() && wheel == Wheel::is_built) {
      print_note("opsbuild: trying again with no build isolation");
      options.emplace_back("--no-build-isolation");
      outcome = install(options);
    }
    result_.stop_signal = outcome.our_signal;
    if (result_.stop_signal != 0) return std::nullopt;
    require_success(outcome);
    InstalledPackage staged = staged_package();
    require_new_libraries(staged);
    test(staged);
    return staged;
  }

  Outcome install(const Strings& options) {
    fs::remove_all(stage());
    session_ = open_session_();
    Strings words = installer_.words;
    append(words, options);
    append(words, {"--no-deps", "--prefix", stage(), "-r", scratch_.path() / "requirement.txt"});
    Outcome outcome = session_->run({words, {}, variables_}, Stdout::to_stderr);
    result_.tally = add_up(read_events(session_->folder()));
    session_->finish(result_.tally);
    return outcome;
  }

  void require_success(const Outcome& outcome) const {
    const Tally& tally = result_.tally;
    for (const auto& [problem, name] : tally.failures) {
      if (!outcome.ok() || has_item(tally.lost, name)) throw Error(problem.after("`" + name + "` failed to build: "));
    }
    if (!tally.bad_wheels.empty()) throw Error(tally.bad_wheels.front());
    if (!tally.defects.empty()) throw Error(tally.defects.front());
    if (outcome.ok()) return;
    if (!tally.saw_nothing())
      throw Error({fmt::format("{} {}", installer_.name, outcome.ending()), "its own message above has the cause"});
    throw Error(
        {fmt::format("{} found no source of it in {}, or its build failed outside opsbuild; the message is above",
                     installer_.name, plan_.origin),
         how_to_replace(old_, platform_), old_.problem.value_or(Problem()).kind});
  }

  InstalledPackage staged_package() const {
    // Debian's pip puts local/ before lib/.
    Paths found = glob(stage(), "lib*/*/*-packages/*.dist-info");
    append(found, glob(stage(), "local/lib*/*/*-packages/*.dist-info"));
    if (found.empty()) {
      throw Error({fmt::format("{} has not installed into the folder that it was given", installer_.name),
                   "take `root`, `target` and `dry-run` out of its settings"});
    }
    InstalledPackage staged = read_installed_package(found.front());
    // A library's run path may lead to another package.
    for (const fs::path& neighbour : list_folder(old_.package.root)) {
      const fs::path link = staged.root / neighbour.filename();
      if (is_folder(neighbour) && !is_taken(link)) fs::create_directory_symlink(neighbour, link);
    }
    return staged;
  }

  // A build tool that finds its earlier tree may see nothing to do. Under --force, no test would tell.
  void require_new_libraries(const InstalledPackage& staged) const {
    if (old_.remedy == Remedy::reinstall || !result_.tally.saw_nothing() || staged.libraries.empty()) return;
    const auto is_old = [&](const std::string& hash) { return has_item(old_hashes_, hash); };
    if (!std::ranges::all_of(hashes_of_libraries(staged), is_old)) return;
    const fs::path local = old_.package.origin.local_path();
    throw Error({"its build has compiled nothing, and has given the same libraries again",
                 is_folder(local)
                     ? fmt::format("delete what an earlier build has left in {}, and try again", local.string())
                     : how_to_replace(old_, platform_)});
  }

  void test(const InstalledPackage& staged) const {
    const InstalledPackage& package = old_.package;
    if (!package.origin.is_editable && public_version(staged.version) != public_version(package.version)) {
      throw Error({fmt::format("{} has version {} by now, and not {}", plan_.origin, staged.version, package.version),
                   "put that version back, or install the new one under `opsbuild run`"});
    }
    const Machine& machine = session_->machine();
    const ScratchFolder scratch(scratch_.path());
    Inspector inspector(machine, host_, scratch.path(), "");
    const PackageInspection fresh = inspector.inspect_package(
        staged, [&](LoadTest& test) { prepare_process(test, machine, session_->setup().build.build_dir); });
    if (fresh.problem)
      throw Error({"the new build does not work either: " + fresh.problem->cause, how_to_replace(old_, platform_),
                   fresh.problem->kind});
    // Many projects quietly leave out what they cannot build.
    const bool has_lost_gpus = machine.cuda_wanted && has_code_for_gpus(old_) && !has_code_for_gpus(fresh.verdict);
    // Of an editable package, a library that is not built again stays.
    const Strings lost = package.origin.is_editable ? Strings() : lost_extensions(old_, staged, machine.cuda_wanted);
    const bool has_lost_all = !old_.libraries.empty() && staged.libraries.empty();
    if (has_lost_gpus || has_lost_all || !lost.empty()) {
      throw Error({fmt::format("the new build has no {}, and the old one has", has_lost_gpus  ? "GPU code"
                                                                               : has_lost_all ? "library"
                                                                                              : join_prose(lost, "or")),
                   "set the variable by which its own instructions turn that on, such as FORCE_CUDA=1, and try again. "
                   "To do without it, install the package again under `opsbuild run`"});
    }
  }

  fs::path stage() const { return scratch_.path() / "stage"; }

  const PackageVerdict& old_;
  const RepairPlan& plan_;
  const Platform& platform_;
  const Host& host_;
  const std::function<std::unique_ptr<Session>()>& open_session_;
  Strings old_hashes_;  // from before the build, which may write over an editable package's libraries
  InstalledPackages installed_;
  ScratchFolder scratch_;
  Installer installer_;
  Environment variables_;
  std::unique_ptr<Session> session_;
  Repair result_;
};

}  // namespace

Repair repair_package(const PackageVerdict& old, const RepairPlan& plan, const Platform& platform, const Host& host,
                      const std::function<std::unique_ptr<Session>()>& open_session) {
  return Repairer(old, plan, platform, host, open_session).run();
}

}  // namespace opsbuild
