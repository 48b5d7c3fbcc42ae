#include <fmt/format.h>

#include "cli/commands.hpp"
#include "pipeline/inspection.hpp"
#include "support/console.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

std::string inspection_text(const Inspection& inspection, const Platform& platform) {
  constexpr size_t kShownSymbols = 30;
  std::string text;
  const auto line = [&](const std::string& label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:.<20} {}\n", label + " ", value);
  };
  const Elf& elf = inspection.elf;
  line("file", inspection.file);
  line("processor", elf.family);
  line("soname", elf.soname);
  line("python module", join(python_modules(elf), ", "));
  line("needs glibc", highest_needed_version(elf, "GLIBC_"));
  line("needs GLIBCXX", highest_needed_version(elf, "GLIBCXX_"));
  for (const auto& [name, path] : inspection.linkage.needed)
    line("needs", name + " => " + (path.empty() ? "NOT FOUND" : path.string()));
  const Strings& missing = inspection.linkage.missing_symbols;
  for (size_t i = 0; i < std::min(missing.size(), kShownSymbols); ++i) line("missing symbol", demangle(missing[i]));
  if (missing.size() > kShownSymbols)
    line("missing symbol", fmt::format("and {} more; --json has all", missing.size() - kShownSymbols));
  line("operators", join(inspection.operators, ", "));
  line("loads", fmt::format("{}, with torch {}", inspection.problem ? "no" : "yes", platform.torch.version));
  return text;
}

Json inspection_json(const Inspection& inspection) {
  Json needs = Json::array();
  for (const auto& [name, path] : inspection.linkage.needed)
    needs.push_back({{"name", name}, {"path", text_or_null(path)}});
  Strings missing;
  for (const std::string& symbol : inspection.linkage.missing_symbols) missing.push_back(demangle(symbol));
  return with_problem<Json>({{"schema", 1},
                             {"file", inspection.file.string()},
                             {"loads", !inspection.problem},
                             {"family", text_or_null(inspection.elf.family)},
                             {"glibc", text_or_null(highest_needed_version(inspection.elf, "GLIBC_"))},
                             {"glibcxx", text_or_null(highest_needed_version(inspection.elf, "GLIBCXX_"))},
                             {"modules", python_modules(inspection.elf)},
                             {"needs", needs},
                             {"missing_symbols", missing},
                             {"operators", inspection.operators}},
                            inspection.problem);
}

}  // namespace

Exit run_inspect(const Options& options) {
  const fs::path file = user_path(options.file);
  if (!is_file(file)) {
    throw Error({fmt::format("{} is not a file", file.string()),
                 is_folder(file) ? "name the .so file in that folder"
                                 : "if a job could not open it, the build that should have made it failed earlier; "
                                   "`opsbuild report` shows whether this machine can compile"});
  }
  const Platform platform = probe_platform(options.torch);
  const ScratchFolder scratch(temporary_root());
  std::optional<TestRunner> runner;
  Inspection inspection = inspect(file, platform, scratch.path(), runner);
  if (!options.json) print_data(inspection_text(inspection, platform));
  const std::string context = file.filename().string() + " does not load: ";
  if (inspection.failed_work && !options.no_diagnose) {
    inspection.problem = investigate_aloud(*inspection.failed_work, without_tools(platform), context);
  } else if (inspection.problem) {
    begin_error(context + inspection.problem->cause);
  }
  if (inspection.problem) end_error(inspection.problem->after(context));
  if (options.json) print_data(to_text(inspection_json(inspection)));
  if (!inspection.problem) return Exit::good;
  return Exit::failed;
}

}  // namespace opsbuild
