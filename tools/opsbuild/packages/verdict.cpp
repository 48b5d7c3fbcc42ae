#include "packages/verdict.hpp"

#include <fmt/format.h>

#include "machine/driver.hpp"
#include "packages/alternatives.hpp"
#include "packages/fixes.hpp"
#include "packages/gpus.hpp"
#include "packages/library.hpp"
#include "packages/metadata.hpp"
#include "prefix/loadability.hpp"
#include "support/signals.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

struct JudgedLibrary {
  fs::path path;
  std::string shown;  // its path within the package
  std::string family;
  std::string named_torch;
  LibraryUse use = {};
  GpuFiles gpu_files = {};
  Strings gpu_archs = {};
  bool needs_every_gpu = false;
  bool is_needed = false;  // something shows that the package cannot do without it
  std::optional<LibraryFault> fault = {};
  std::optional<LibraryFault> gpu_fault = {};

  bool loads() const { return !fault || fault->weight == Weight::none; }
  bool is_for_gpus() const { return use.cuda || has_text(lowercase(path.filename().native()), "cuda"); }
};

// Judges one package. Call `judge` once.
class PackageJudge {
 public:
  PackageJudge(const InstalledPackage& package, LibraryJudge& judge, const Platform& platform, const Host& host,
               const std::string& options, GpuCodeWanted gpu_code)
      : package_(package),
        judge_(judge),
        platform_(platform),
        host_(host),
        options_(options),
        rebuild_(package_rebuild_command(package, options)),
        gpu_code_(gpu_code) {}

  PackageVerdict judge() {
    judge_.begin(package_, rebuild_);
    std::set<fs::path> seen;
    for (const InstalledFile& file : package_.libraries) {
      std::error_code error;
      const bool is_link = fs::is_symlink(file.path, error);
      if (seen.insert(is_link ? resolved(file.path) : file.path).second) add_library(file);
    }
    // An image may have been made smaller by deleting libraries, which is no matter here unless they use torch or CUDA.
    const auto is_deleted = [](const JudgedLibrary& library) { return !is_taken(library.path); };
    if (has_plain_library_ && !requires_torch() && std::ranges::all_of(libraries_, is_deleted)) libraries_.clear();
    refuse_other_torches();
    for (JudgedLibrary& library : libraries_) {
      if (library.use.cuda) judge_gpus(library);
    }
    PackageVerdict verdict{.package = package_, .made_for = made_for()};
    for (const JudgedLibrary& library : libraries_) {
      const std::optional<LibraryFault>& fault = library.fault ? library.fault : library.gpu_fault;
      verdict.libraries.push_back(
          {library.path, library.gpu_archs, fault ? std::optional(fault->problem) : std::nullopt});
      verdict.uses_torch = verdict.uses_torch || library.use.torch;
    }
    if (const std::optional<LibraryFault> fault = deciding_fault()) {
      verdict.health = fault->is_damage ? Health::damaged : Health::mismatch;
      verdict.remedy = fault->remedy;
      verdict.problem = fault->problem;
      if (!fault->is_damage && fault->remedy == Remedy::rebuild && !verdict.made_for.empty() &&
          !has_text(fault->problem.cause, "built for")) {
        verdict.problem->cause += "; the package was made for " + verdict.made_for;
      }
      if (fault->problem.fix.empty()) verdict.problem->fix = package_fix(verdict, pinned_torch(), platform_, options_);
    }
    return verdict;
  }

 private:
  void add_library(const InstalledFile& file) {
    OpenLibrary& open = judge_.open(file.path);
    const bool is_inside = file.path.native().starts_with(package_.root.native() + "/");
    const std::string shown =
        is_inside ? file.path.native().substr(package_.root.native().size() + 1) : file.path.native();
    JudgedLibrary library{file.path, shown, "", ""};
    if (!open.unreadable.empty()) {
      // A file that is as its maker shipped it may be a linker script, or a library for another system.
      std::error_code error;
      const uint64_t size = fs::file_size(file.path, error);
      const bool is_foreign =
          has_text(open.unreadable, "not for a 64-bit") ||
          (has_text(open.unreadable, "is not a") && !error && size == file.size_bytes.value_or(size) &&
           !has_text(shown, ".cpython-") && !has_text(shown, ".abi3.") && package_.libraries.size() > 1);
      if (is_foreign) return;
      library.fault = {{"it " + open.unreadable, "", Kind::truncated_library}, Weight::fatal, Remedy::reinstall, true};
    } else {
      library.use = judge_.use_of(open);
      if (open.elf.is_program || (!library.use.torch && !library.use.cuda)) {
        has_plain_library_ = true;
        return;
      }
      // The stable ABI promises nothing of CUDA, so it is trusted only as far as the package vouches for this torch.
      if (library.use.torch && (library.use.note || (requires_torch() && !accepts_torch(package_, host_.torch))))
        library.use.shares_cuda = true;
      library.family = family_of_library(shown);
      library.named_torch = library.use.torch ? torch_named_in(shown) : "";
      library.is_needed = package_.is_built_from_source || library.use.note || judge_.is_loaded_by_torch(file.path);
      library.fault = judge_.fault_of(open, library.use);
      if (!library.fault && is_noexec(file.path))
        library.fault = {noexec_problem(file.path), Weight::fatal, Remedy::change_the_rest};
      library.is_needed = library.is_needed || (!library.loads() && is_imported_with_package(library));
      const bool decides = !host_.gpus.empty() && !serves_other_libraries(library) && !is_torch();
      if (library.use.cuda && (decides || gpu_code_ == GpuCodeWanted::always))
        library.gpu_files = distinct_gpu_files(file.path);
      chooses_by_gpu_ = chooses_by_gpu_ || chooses_kernels_by_gpu(library.gpu_files);
    }
    libraries_.push_back(std::move(library));
  }

  // Python imports it whenever the package is imported.
  bool is_imported_with_package(const JudgedLibrary& library) const {
    const fs::path folder = library.path.parent_path();
    const std::string name = library.path.filename();
    if (folder.parent_path() != package_.root) return false;
    for (const std::string& line : split(try_read_stored(folder / "__init__.py", 1 << 20).value_or(""), "\n")) {
      const bool is_import = line.starts_with("from ") || line.starts_with("import ");
      if (is_import && has_item(split(line.substr(0, line.find('#')), " .,()\r"), name.substr(0, name.find('.'))))
        return true;
    }
    return false;
  }

  // What was built from source is held to the rule for ops, file by file. Where a package has kernels for some GPUs
  // only, it is enough that any file has code for the GPU.
  void judge_gpus(JudgedLibrary& library) const {
    const bool is_own_build = (package_.is_built_from_source || library.use.note) && !chooses_by_gpu_;
    const GpuFiles files = is_own_build ? library.gpu_files : as_one_file(library.gpu_files);
    ServedGpus served = served_gpus(files, archs_in(files), platform_.torch.cuda);
    if (served.archs.empty()) served = served_gpus(as_one_file(files), archs_in(files), platform_.torch.cuda);
    library.gpu_archs = arch_texts(served.archs);
    // torch links NVIDIA's libraries in, and those have code for more GPUs than its own kernels do.
    if (is_torch() && library.path.filename() == "libtorch_cuda.so" && !platform_.torch.archs.empty()) {
      served = {platform_.torch.archs, {}};
      library.needs_every_gpu = true;
    }
    library.needs_every_gpu = library.needs_every_gpu || is_own_build;
    Needs needs;
    needs.cuda = library.use.cuda_major;
    if (library.use.note && Version(library.use.note->cuda).first() == Version(needs.cuda).first())
      needs.cuda = library.use.note->cuda;
    needs.gpu_archs = arch_texts(served.archs);
    needs.ptx_only = arch_texts(served.ptx_only);
    std::optional<Problem> problem = gpu_misfit(needs, host_, rebuild_);
    if (!problem) return;
    if (problem->kind == Kind::driver_too_old) {
      library.gpu_fault = {*problem, Weight::platform, Remedy::change_the_rest};
      return;
    }
    if (!is_own_build) problem->fix.clear();
    const bool is_for_one_gpu =
        std::ranges::none_of(served.archs, [](const Arch& arch) { return arch.suffix.empty(); });
    library.gpu_fault = {*problem, serves_other_libraries(library) ? Weight::none
                                   : !is_for_one_gpu               ? Weight::platform
                                   : is_own_build                  ? Weight::optional
                                                                   : Weight::none};
  }

  // Its callers know which GPUs a library such as libcusparseLt.so.0 serves.
  static bool serves_other_libraries(const JudgedLibrary& library) { return library.path.extension() != ".so"; }
  bool is_torch() const { return canonical_package_name(package_.name) == "torch"; }
  bool requires_torch() const { return required_versions(package_.requirements, "torch").has_value(); }
  bool is_for_another_torch(const JudgedLibrary& library) const {
    return !library.named_torch.empty() && !host_.torch.empty() &&
           library.named_torch != Version(host_.torch).two_parts();
  }

  // A package that has a library for each torch chooses by the version, whatever the symbols would allow.
  void refuse_other_torches() {
    std::set<std::string> named;
    for (const JudgedLibrary& library : libraries_) named.insert(library.named_torch);
    named.erase("");
    for (JudgedLibrary& library : libraries_) {
      if (named.size() < 2) library.named_torch.clear();
      if (!is_for_another_torch(library)) continue;
      library.fault = {{fmt::format("it is for torch {}, but this is torch {}", library.named_torch, host_.torch), "",
                        Kind::torch_changed},
                       Weight::platform};
    }
  }

  bool stands_in_for(const JudgedLibrary& other, const JudgedLibrary& library) const {
    if (other.family != library.family || !other.loads() || judge_.is_loaded_by_torch(library.path)) return false;
    // Where torch has CUDA, a package takes its CUDA library, or else loses the GPU.
    const bool is_for_nvidia = library.use.cuda && !platform_.torch.cuda.empty();
    return !is_for_nvidia || other.is_for_gpus();
  }

  template <typename Test>
  bool has_other(const JudgedLibrary& library, const Test& test) const {
    return std::ranges::any_of(libraries_,
                               [&](const JudgedLibrary& other) { return &other != &library && test(other); });
  }

  bool breaks_loading(const JudgedLibrary& library) const {
    if (library.loads()) return false;
    // A package that accepts this torch, and has libraries only for others, can do without one.
    if (is_for_another_torch(library) && accepts_torch(package_, host_.torch)) return false;
    if (library.fault->weight == Weight::fatal) {
      const auto is_copy = [&](const JudgedLibrary& other) {
        return other.path.filename() == library.path.filename() && stands_in_for(other, library);
      };
      return library.fault->is_damage || !has_other(library, is_copy);
    }
    // The `ext1` and `ext2` of one build are no alternatives, though a module that is left from another Python is one.
    const bool may_be_one_of_several = !library.is_needed || library.fault->weight == Weight::platform ||
                                       library.fault->problem.kind == Kind::python_mismatch;
    const auto stands_in = [&](const JudgedLibrary& other) { return stands_in_for(other, library); };
    if (may_be_one_of_several && has_other(library, stands_in)) return false;
    if (library.fault->weight == Weight::platform || library.is_needed) return true;
    // It may be a plugin, if the package has something else to offer.
    const bool only_torch_counts = library.use.torch && (!host_.torch.empty() || requires_torch());
    const auto does_its_work = [&](const JudgedLibrary& other) {
      return other.loads() && (other.use.torch || !only_torch_counts);
    };
    return !has_other(library, does_its_work) && (only_torch_counts || !has_plain_library_);
  }

  bool breaks_on_gpus(const JudgedLibrary& library) const {
    if (!library.loads() || !library.gpu_fault || library.gpu_fault->weight == Weight::none) return false;
    const bool has_old_driver = library.gpu_fault->problem.kind == Kind::driver_too_old;
    const bool is_needed = has_old_driver || (library.needs_every_gpu && library.gpu_fault->weight == Weight::platform);
    return !has_other(library, [&](const JudgedLibrary& other) {
      return other.loads() && !other.gpu_fault && (has_old_driver ? other.use.cuda : !other.gpu_archs.empty()) &&
             (!is_needed || stands_in_for(other, library));
    });
  }

  // Of several builds that all fail, the one that was meant for this machine says most.
  int telling(const JudgedLibrary& library) const {
    const LibraryFault& fault = *library.fault;
    if (fault.is_damage) return 5;
    if (fault.weight == Weight::fatal) return 4;
    if (is_for_another_torch(library)) return 0;
    return fault.weight == Weight::platform ? 2 : 1;
  }

  std::optional<LibraryFault> deciding_fault() const {
    const auto told_of = [](const JudgedLibrary& library, LibraryFault fault) {
      std::string& cause = fault.problem.cause;
      cause = cause.starts_with("it ") ? library.shown + cause.substr(2) : library.shown + ": " + cause;
      return fault;
    };
    const JudgedLibrary* worst = nullptr;
    for (const JudgedLibrary& library : libraries_) {
      if (breaks_loading(library) && (worst == nullptr || telling(library) >= telling(*worst))) worst = &library;
    }
    if (worst != nullptr) return told_of(*worst, *worst->fault);
    for (const JudgedLibrary& library : libraries_) {
      if (breaks_on_gpus(library)) return told_of(library, *library.gpu_fault);
    }
    const bool may_use_torch = !libraries_.empty() || requires_torch();
    // Images are made smaller by deleting every RECORD. A package needs none, and its folders have been searched.
    const bool is_whole = has_plain_library_ || !is_taken(package_.info / "RECORD");
    if (package_.record_fault.empty() || (!may_use_torch && is_whole)) return std::nullopt;
    return LibraryFault{
        {fmt::format("{} {}, so its files cannot be told", (package_.info / "RECORD").string(), package_.record_fault),
         ""},
        Weight::fatal,
        Remedy::reinstall,
        true};
  }

  std::string pinned_torch() const {
    for (const JudgedLibrary& library : libraries_) {
      if (library.use.note && library.use.torch_cxx) return library.use.note->version;
    }
    return torch_pinned_by(package_);
  }

  std::string made_for() const {
    std::set<Version> torches;
    std::set<std::string> cudas;
    bool is_stable = false;
    bool has_cxx = false;
    for (const JudgedLibrary& library : libraries_) {
      if (!library.named_torch.empty()) torches.emplace(library.named_torch);
      if (!library.use.cuda_major.empty()) cudas.insert(library.use.cuda_major);
      is_stable = is_stable || library.use.torch_stable;
      has_cxx = has_cxx || library.use.torch_cxx;
    }
    Strings parts;
    const std::string pinned = pinned_torch();
    if (!torches.empty()) {
      parts.push_back(fmt::format("torch {} to {}", torches.begin()->two_parts(), torches.rbegin()->two_parts()));
    } else if (is_stable && !has_cxx) {
      parts.push_back(pinned.empty() ? "torch's stable ABI" : "the stable ABI of torch " + pinned);
    } else if (!pinned.empty()) {
      parts.push_back("torch " + pinned);
    }
    if (!cudas.empty()) parts.push_back("CUDA " + join_prose({cudas.begin(), cudas.end()}, "or"));
    return join_prose(parts);
  }

  const InstalledPackage& package_;
  LibraryJudge& judge_;
  const Platform& platform_;
  const Host& host_;
  const std::string& options_;
  std::string rebuild_;
  GpuCodeWanted gpu_code_;
  bool chooses_by_gpu_ = false;
  std::vector<JudgedLibrary> libraries_;
  bool has_plain_library_ = false;  // it uses neither torch nor CUDA
};

}  // namespace

std::string health_name(Health health) {
  return health == Health::ready ? "ready" : health == Health::mismatch ? "mismatch" : "damaged";
}

PackageVerdicts judge_packages(const InstalledPackages& chosen, const InstalledPackages& installed,
                               const Platform& platform, const Host& host, const std::string& options,
                               GpuCodeWanted gpu_code) {
  LibraryJudge judge(installed, platform, host);
  PackageVerdicts verdicts;
  for (const InstalledPackage& package : chosen) {
    throw_if_interrupted();
    verdicts.push_back(PackageJudge(package, judge, platform, host, options, gpu_code).judge());
  }
  return verdicts;
}

Host host_with_gpus(const Platform& platform, const Archs& archs) {
  if (archs.empty()) return host_of(platform, probe_driver());
  Driver driver;
  driver.cuda = "999";
  for (const Arch& arch : archs) driver.gpus.push_back({"", arch.number});
  Host host = host_of(platform, driver);
  host.torch_archs.clear();  // a GPU that is named is not a spare display card
  return host;
}

}  // namespace opsbuild
