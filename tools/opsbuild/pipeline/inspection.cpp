#include "pipeline/inspection.hpp"

#include <fmt/format.h>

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

}  // namespace

Inspection inspect(const fs::path& file, const Platform& platform, const fs::path& scratch,
                   std::optional<TestRunner>& runner) {
  Inspection inspection;
  inspection.file = file;
  try {
    inspection.elf = read_elf(file, Symbols::read);
  } catch (const ElfError& error) {
    inspection.problem = {fmt::format("it {}", error.what()),
                          "check that it is the right file, or copy or build it again",
                          has_text(error.what(), "cut short") ? Kind::truncated_library : Kind::other};
    return inspection;
  }
  inspection.problem = evident_problem(inspection, platform);
  if (inspection.problem) return inspection;
  if (platform.torch.problem) throw Error(*platform.torch.problem);

  runner.emplace(platform, scratch);
  const LoadTest test{.library = file, .module = import_name(file, inspection.elf)};
  try {
    const TestResult result = runner->load({test}).front();
    inspection.linkage = resolve_linkage(inspection.elf, file, runner->loaded(), platform.torch.nvidia_dirs);
    inspection.operators = result.operators;
    if (result.ok) inspection.linkage.missing_symbols.clear();  // whatever we did not see, the loader did
    if (!result.ok) inspection.failed_work = runner->describe(test, result, std::nullopt);
  } catch (const TorchDoesNotLoad& error) {
    inspection.failed_work = runner->describe(error);
  }
  if (inspection.failed_work) inspection.problem = untried_problem(*inspection.failed_work);
  return inspection;
}

}  // namespace opsbuild
