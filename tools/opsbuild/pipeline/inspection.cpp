#include "pipeline/inspection.hpp"

#include <fmt/format.h>

#include "machine/torch.hpp"
#include "packages/fixes.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// Python imports a module by its file's name. One called lib* is opened by path, as ours are.
std::string import_name(const fs::path& file, const Elf& elf) {
  const Strings modules = python_modules(elf);
  const std::string name = file.filename();
  const std::string stem = name.substr(0, name.find('.'));
  if (modules.empty()) return "";
  return stem.starts_with("lib") && !has_item(modules, stem) ? modules.front() : stem;
}

// What shows without running any of its code.
std::optional<Problem> evident_problem(const Inspection& inspection, const Platform& platform) {
  if (inspection.elf.family != platform.cpu.family) {
    return Problem{
        fmt::format("it was built for {}, but this machine is {}", inspection.elf.family, platform.cpu.family),
        "build it again on this machine", Kind::cpu_family};
  }
  if (inspection.elf.is_program)
    return Problem{"it is a program, not a shared library", "name the extension's .so file"};
  const auto tag = search("\\.cpython-([0-9])([0-9]+[a-z]*)", inspection.file.filename().string());
  const std::string python = Version(platform.python.version).two_parts() + platform.python.abiflags;
  if (tag && !platform.python.version.empty() && (*tag)[1] + "." + (*tag)[2] != python) {
    return Problem{
        fmt::format("it is named for Python {}.{}, so Python {} will not import it", (*tag)[1], (*tag)[2], python),
        "build it again with this Python", Kind::python_mismatch};
  }
  return std::nullopt;
}

Inspection read_library(const fs::path& file, const Platform& platform) {
  Inspection inspection;
  inspection.file = file;
  try {
    if (!is_file(file)) throw ElfError("is missing");
    const MappedFile content(file);
    inspection.elf = parse_elf(content.bytes(), Symbols::read);
    inspection.note = torch_note_in(content.bytes());
    inspection.problem = evident_problem(inspection, platform);
  } catch (const ElfError& error) {
    inspection.problem = {fmt::format("it {}", error.what()),
                          "check that it is the right file, or copy or build it again",
                          has_text(error.what(), "cut short") ? Kind::truncated_library : Kind::other};
  } catch (const fs::filesystem_error& error) {
    inspection.problem = file_problem(error);
  }
  return inspection;
}

// For the faults that a load does not show.
void add_verdict(Inspection& inspection, const PackageVerdict& verdict, const Torch& torch) {
  const auto judged = std::ranges::find(verdict.libraries, inspection.file, &LibraryVerdict::path);
  if (judged == verdict.libraries.end()) return;
  inspection.gpu_archs = judged->gpu_archs;
  if (inspection.problem || !judged->problem) return;
  const Kind kind = judged->problem->kind;
  const bool is_for_other_torch = kind == Kind::torch_changed && inspection.note && inspection.note != note_of(torch);
  if (is_for_other_torch || kind == Kind::arch_not_built || kind == Kind::ptx_too_new || kind == Kind::driver_too_old ||
      kind == Kind::cuda_major_mismatch) {
    inspection.problem = judged->problem;
  }
}

// What the dynamic loader refuses, the verdict has weighed already: the package may open another library first.
bool dies_as_it_loads(const Inspection& library) {
  return library.failed_work && !search("cannot open shared object file|undefined symbol: |version `[^']*' not found",
                                        library.failed_work->output);
}

// No installer knows the origin of these libraries, so `doctor --fix` cannot build them.
void leave_build_to_user(Problem& problem, const PackageVerdict& verdict, const Host& host) {
  if (!problem.fix.empty() && !has_text(problem.fix, "doctor --fix") && problem.kind != Kind::arch_not_built) return;
  Archs archs;
  for (const LibraryVerdict& library : verdict.libraries) {
    for (const std::string& text : library.gpu_archs) archs.push_back(parse_arch(text).value_or(Arch()));
  }
  const bool has_gpu_code = !archs.empty();
  for (const int gpu : usable_gpus(host)) archs.push_back({gpu, ""});
  problem.fix =
      fmt::format("build it again here, with `opsbuild run{} --` before the command that builds it",
                  has_gpu_code ? fmt::format(" --arch \"{}\"", join(arch_texts(normalized(archs)), ";")) : "");
}

}  // namespace

Inspector::Inspector(const Platform& platform, const Host& host, fs::path scratch, std::string options)
    : platform_(platform),
      host_(host),
      scratch_(std::move(scratch)),
      options_(std::move(options)),
      installed_(find_installed_packages(platform.python)) {}

PackageVerdict Inspector::judge(const InstalledPackage& package) const {
  PackageVerdict verdict = judge_packages({package}, installed_, platform_, host_, options_).front();
  const bool is_installed = !package.info.empty() || package.installer == "conda";
  if (verdict.problem && !is_installed) leave_build_to_user(*verdict.problem, verdict, host_);
  for (LibraryVerdict& library : verdict.libraries) {
    if (!library.problem) continue;
    if (!is_installed) leave_build_to_user(*library.problem, verdict, host_);
    if (!library.problem->fix.empty()) continue;
    library.problem->fix = verdict.problem ? verdict.problem->fix
                                           : package_fix({package, Health::mismatch, library.problem, Remedy::rebuild},
                                                         "", platform_, options_);
  }
  return verdict;
}

void Inspector::load(std::vector<Inspection>& inspections, const PrepareTest& prepare) {
  std::vector<Inspection*> loaded;
  std::vector<LoadTest> tests;
  for (Inspection& inspection : inspections) {
    if (inspection.problem) continue;
    loaded.push_back(&inspection);
    tests.push_back({.library = inspection.file});
    if (prepare) prepare(tests.back());
  }
  if (tests.empty()) return;
  if (platform_.torch.problem) throw Error(*platform_.torch.problem);
  TestRunner& runner = runner_ ? *runner_ : runner_.emplace(platform_, scratch_);
  try {
    const std::vector<TestResult> results = runner.load(tests);
    for (size_t i = 0; i < tests.size(); ++i) {
      Inspection& inspection = *loaded[i];
      inspection.linkage =
          resolve_linkage(inspection.elf, inspection.file, runner.loaded(), platform_.torch.nvidia_dirs);
      inspection.operators = results[i].operators;
      inspection.loads = results[i].ok;
      if (results[i].ok) inspection.linkage.missing_symbols.clear();  // whatever we did not see, the loader did
      if (!results[i].ok) inspection.failed_work = runner.describe(tests[i], results[i], std::nullopt);
    }
  } catch (const TorchDoesNotLoad& error) {
    if (loaded.size() > 1) throw;
    loaded.front()->failed_work = runner.describe(error);
  }
  for (Inspection* inspection : loaded) {
    if (inspection->failed_work) inspection->problem = untried_problem(*inspection->failed_work);
  }
}

Inspection Inspector::inspect_file(const fs::path& file) {
  std::vector<Inspection> inspections = {read_library(file, platform_)};
  Inspection& inspection = inspections.front();
  load(inspections, [&](LoadTest& test) { test.module = import_name(file, inspection.elf); });

  // The package that it belongs to decides how it is built again.
  InstalledPackage owner{.name = file.filename(), .root = file.parent_path()};
  for (const InstalledPackage& package : installed_) {
    for (const InstalledFile& library : package.libraries) {
      if (library.path.filename() == file.filename() && resolved(library.path) == resolved(file)) owner = package;
    }
  }
  owner.libraries = {{file}};
  add_verdict(inspection, judge(owner), platform_.torch);
  return inspection;
}

PackageInspection Inspector::inspect_package(const InstalledPackage& package, const PrepareTest& prepare) {
  PackageInspection whole{judge(package), {}, {}};
  const PackageVerdict& verdict = whole.verdict;
  Paths seen;
  for (const InstalledFile& file : package.libraries) {
    if (has_item(seen, resolved(file.path))) continue;
    seen.push_back(resolved(file.path));
    whole.libraries.push_back(read_library(file.path, platform_));
  }
  load(whole.libraries, prepare);

  whole.problem = verdict.problem;
  // The verdict says nothing of libraries that use neither torch nor CUDA.
  const bool has_no_use = verdict.libraries.empty() && std::ranges::none_of(whole.libraries, &Inspection::loads);
  for (Inspection& library : whole.libraries) {
    const auto judged = std::ranges::find(verdict.libraries, library.file, &LibraryVerdict::path);
    const bool is_unused_here = judged != verdict.libraries.end() && judged->problem;
    if (!whole.problem && library.problem && !is_unused_here && (has_no_use || dies_as_it_loads(library)))
      whole.problem = library.problem->after(library.file.filename().string() + " does not load: ");
    add_verdict(library, verdict, platform_.torch);
  }
  return whole;
}

}  // namespace opsbuild
