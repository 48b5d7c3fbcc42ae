// A symbol that the loader has not found: the source file or the installed library that defines it.
#include <fmt/format.h>
#include <unistd.h>

#include <set>

#include "diagnose/linkage.hpp"
#include "experiment/clue.hpp"
#include "machine/installed.hpp"
#include "support/dependencies.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

constexpr size_t kProvidersTried = 4;

// An archive begins with an index of its symbols.
bool archive_defines(const fs::path& file, const std::string& symbol) {
  const MappedFile archive(file);
  const std::string_view bytes = archive.bytes();
  constexpr size_t kSizeAt = 56;
  constexpr size_t kIndexAt = 68;
  if (!bytes.starts_with("!<arch>\n/ ") || bytes.size() < kIndexAt) return false;
  const size_t size = std::strtoul(std::string(bytes.substr(kSizeAt, 10)).c_str(), nullptr, 10);
  return has_text(bytes.substr(kIndexAt, size), symbol + '\0');
}

Paths libraries_that_define(const Clue& clue, const std::string& symbol) {
  const fs::path near = clue.project().empty() ? clue.library.parent_path() : clue.project();
  const Deadline end = clue.deadline.at_most(15);
  std::set<fs::path> seen = {resolved(clue.work.library)};
  Paths found;
  Paths folders = clue.library_folders();
  append(folders, installed_library_folders(near, clue.machine, clue.machine.toolkit));
  for (const fs::path& folder : folders) {
    Paths files = list_folder(folder);
    std::ranges::stable_sort(files, {}, [](const fs::path& file) { return file.extension() == ".a"; });
    for (const fs::path& file : files) {
      const std::string name = file.filename();
      throw_if_interrupted();
      const bool is_archive = name.ends_with(".a") && clue.attempt.has_link();
      if ((!is_archive && !has_text(name, ".so")) || !is_file(file) || !seen.insert(resolved(file)).second) continue;
      if (name.starts_with("libopsbuild_") || access(file.c_str(), R_OK) != 0) continue;
      if (is_archive ? archive_defines(file, symbol)
                     : has_item(try_read_elf(file, Symbols::read).value_or(Elf()).defined, symbol))
        found.push_back(file);
      if (found.size() == kProvidersTried || end.has_passed()) return found;
    }
    if (!found.empty()) break;
  }
  return found;
}

// The file has the symbol, and the process may use another copy of that library.
Leads leads_for_other_copy(const Clue& clue, const fs::path& file) {
  const std::string soname = try_read_elf(file, Symbols::skip).value_or(Elf()).soname;
  const std::string name = soname.empty() ? file.filename().string() : soname;
  const auto& loaded = clue.machine.runtimes.libraries;
  fs::path opened;
  for (const Dependency& found : added_dependencies(clue.library, {}, clue.machine.torch.nvidia_dirs, Symbols::skip)) {
    if (found.name == name) opened = loaded.contains(name) ? loaded.at(name) : found.file;
  }
  if (opened.empty()) return {};
  const Finding finding{fmt::format("{} has it, but the loader opens {}{}", file.string(), opened.string(),
                                    loaded.contains(name) ? ", which torch loads first" : why_opened(opened)),
                        "update the copy that is opened, or build with its headers and link with it",
                        Kind::underlinked};
  Changes changes = {clue.putting_first("LD_LIBRARY_PATH", file.parent_path()), clue.putting_first("LD_PRELOAD", file)};
  for (Change& change : changes) {
    change.cause = finding.cause;
    change.is_workaround = true;
  }
  return {changes, finding};
}

Changes uses_of_library(const Clue& clue, const fs::path& file) {
  const std::string folder = file.parent_path();
  Changes changes;
  const std::string name = search("^lib(.+)\\.(so|a$)", file.filename().native()).value_or(Strings(2))[1];
  if (!clue.attempt.has_link()) {
    changes.push_back({[=](Attempt& attempt) { attempt.preloads.push_back(file); },
                       fmt::format("link it with that library, or first call `ctypes.CDLL(\"{}\", ctypes.RTLD_GLOBAL)`",
                                   file.string())});
  } else {
    // `libraries` finds those of torch and CUDA wherever they are.
    const auto holds_it = [&](const Paths& folders) {
      return std::ranges::any_of(folders, [&](const fs::path& root) { return is_within(file, root); });
    };
    const bool is_known = holds_it(clue.machine.torch.nvidia_dirs) || holds_it(clue.machine.toolkit.library_dirs);
    changes.push_back(
        adding(Tool::linker, {is_known && clue.is_defined_by(DefinedBy::manifest) ? file.string() : "-l" + name}));
    changes[0].fix = {Action::add_library, {name}};
    changes.push_back(
        adding(Tool::linker, file.extension() == ".a" ? Strings{file} : Strings{file, "-Wl,-rpath," + folder}));
  }
  for (Change& change : changes) change.cause = file.string() + " defines it";
  if (has_item(clue.attempt.link.values(Role::library), name) ||
      has_item(clue.attempt.link.values(Role::input), file.string())) {
    changes[0].fix = fmt::format("name {} last among the libraries", name);
    changes[0].cause += ", but an archive gives only what the files before it in the link need";
  }
  return changes;
}

// A command of the op's for a file of that language, or else a plain one.
std::optional<Invocation> command_for(const Clue& clue, const fs::path& source) {
  const Tool tool = is_cuda_source(source) ? Tool::nvcc : Tool::cxx;
  const auto other = std::ranges::find(clue.attempt.compiles, tool, tool_of);
  if (other == clue.attempt.compiles.end())
    return tool == Tool::nvcc ? clue.nvcc_in_place_of(clue.attempt.compiles.at(0), source) : std::nullopt;
  if (tool == Tool::nvcc && !is_plain(source.native())) return std::nullopt;
  Invocation compile = source.extension() == ".c" ? compiling_as_c(*other) : *other;
  replace_value(compile, Role::input, source_of(*other), source);
  return compile;
}

// The project's sources that have the name are compiled too or, if they are already, with a macro that they ask about.
Leads leads_from_sources(const Clue& clue, const std::string& symbol) {
  const std::string name = unqualified_name(symbol);
  Leads leads;
  if (clue.attempt.compiles.empty() || clue.project().empty() || !search("^\\w+$", name)) return leads;
  Paths compiled;
  for (const Invocation& compile : clue.attempt.compiles) compiled.push_back(source_of(compile));
  for_each_file(clue.project(), clue.deadline, [&](const fs::path& source) {
    if (!search("^\\.(c|cc|cpp|cxx|cu)$", source.extension().native()) || !clue.is_own_file(source)) return;
    const std::string text = source_text(source);
    if (leads.changes.size() >= kProvidersTried || count_word(text, name) == 0) return;
    if (!search(fmt::format("^[^/]*\\b{}\\b", name).c_str(), text)) return;  // only comments have it
    if (has_item(compiled, source)) {
      const Strings macros = macros_tested_in(text.substr(0, text.rfind(name)));
      if (macros.empty()) return;
      leads.changes.push_back(adding(is_cuda_source(source) ? Tool::nvcc : Tool::cxx, {"-D" + macros.back()}));
      leads.changes.back().cause = fmt::format("{} depends on the macro {}", source.string(), macros.back());
      return;
    }
    const std::optional<Invocation> compile = command_for(clue, source);
    const Project& project = *clue.work.project;
    if (is_cuda_source(source) && (!compile || (project.has_cuda_table && project.is_built_without_cuda))) {
      leads.finding = {fmt::format("{} has that name, and this build leaves CUDA code out", source.string()),
                       "build with CUDA, or make the call depend on a macro that only a build with CUDA defines",
                       Kind::underlinked};
      return;
    }
    if (!compile) return;
    const std::string cudart = is_cuda_source(source) ? clue.machine.toolkit.cudart.string() : "";
    const auto compile_it = [=](Attempt& attempt) {
      attempt.compiles.push_back(*compile);
      if (!cudart.empty()) add_flags(attempt, Tool::linker, {cudart});
    };
    Fix fix(Action::add_source, {clue.written(source)});
    fix.key = source.extension() == ".c" ? "c_sources" : "sources";
    leads.changes.insert(leads.changes.begin(), {compile_it, fix, source.string() + " defines it"});
  });
  return leads;
}

// A flag that brings a runtime with it may have reached only the compiles, or a library may have a header-only form.
Changes flags_that_define(const Clue& clue, const std::string& symbol) {
  Changes changes;
  Strings flags;
  for (const Invocation& compile : clue.attempt.compiles) {
    if (compile.has(Role::openmp) && search("^(__kmpc_|GOMP_|omp_)", symbol)) append_new(flags, "-fopenmp");
    if (compile.has(Role::side_files) && symbol.starts_with("__gcov")) append_new(flags, "--coverage");
    if (compile.has(Role::sanitizer) && search("^__[a-z]*san_", symbol))
      append_new(flags, "-fsanitize=" + join(compile.values(Role::sanitizer), ","));
  }
  for (const std::string& flag : flags) {
    changes.push_back(adding(Tool::linker, {flag}));
    changes.back().cause = flag + " is given to the compiler and not to the link, so its runtime is left out";
  }
  if (demangle(symbol).starts_with("fmt::") || has_text(demangle(symbol), " fmt::v")) {
    changes.push_back(adding(Tool::cxx, {"-DFMT_HEADER_ONLY"}));
    changes.back().cause = "torch has fmt's headers, but does not export its functions";
  }
  return changes;
}

}  // namespace

Leads leads_for_source(const Clue& clue) {
  if (clue.guess.trust != Trust::none) return {};
  if (const auto reference = search("undefined reference to `([^']+)'", clue.output);
      reference && clue.work.stage == Stage::link)
    return leads_from_sources(clue, (*reference)[1]);
  const auto missing = search("([^ :]*): undefined symbol: ([^ ,]+)", clue.output);
  if (!missing || fs::path((*missing)[1]).filename() != clue.library.filename()) return {};
  return leads_from_sources(clue, (*missing)[2]);
}

Leads leads_for_symbol(const Clue& clue) {
  const auto missing = search(": undefined symbol: ([^ ,]+)", clue.output);
  if (clue.guess.trust != Trust::none || clue.work.stage != Stage::load || !missing) return {};
  const std::string& symbol = (*missing)[1];
  for (const std::string& word : clue.attempt.link.values(Role::input)) {
    if (word.ends_with(".a") && is_file(word) && archive_defines(word, symbol)) return {uses_of_library(clue, word)};
  }
  Leads leads{clue.attempt.compiles.empty() ? Changes() : flags_that_define(clue, symbol)};
  for (const fs::path& file : libraries_that_define(clue, symbol)) {
    if (Leads other = leads_for_other_copy(clue, file); other.finding) return other;
    append(leads.changes, uses_of_library(clue, file));
  }
  return leads;
}

}  // namespace opsbuild
