// A symbol that the loader has not found: the source file or the installed library that defines it.
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <set>

#include "diagnose/linkage.hpp"
#include "experiment/clue.hpp"
#include "experiment/source_text.hpp"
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
  const fs::path near = clue.work.project ? clue.project() : clue.library.parent_path();
  const Deadline end = std::min(clue.deadline, std::chrono::steady_clock::now() + std::chrono::seconds(15));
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
      const bool is_archive = name.ends_with(".a") && !clue.attempt.link.empty();
      if ((!is_archive && !has_text(name, ".so")) || !is_file(file) || !seen.insert(resolved(file)).second) continue;
      if (name.starts_with("libopsbuild_") || access(file.c_str(), R_OK) != 0) continue;
      if (is_archive ? archive_defines(file, symbol)
                     : has_item(try_read_elf(file, Symbols::read).value_or(Elf()).defined, symbol))
        found.push_back(file);
      if (found.size() == kProvidersTried || std::chrono::steady_clock::now() > end) return found;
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
  const Problem finding{fmt::format("{} has it, but the loader opens {}{}", file.string(), opened.string(),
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
  if (clue.attempt.link.empty()) {
    changes.push_back({[=](Attempt& attempt) { attempt.preloads.push_back(file); },
                       fmt::format("link it with that library, or first call `ctypes.CDLL({}, ctypes.RTLD_GLOBAL)`",
                                   clue.written(file))});
  } else {
    // `libraries` finds those of torch and CUDA wherever they are.
    const auto holds_it = [&](const Paths& folders) {
      return std::ranges::any_of(folders, [&](const fs::path& root) { return is_within(file, root); });
    };
    const bool is_known = holds_it(clue.machine.torch.nvidia_dirs) || holds_it(clue.machine.toolkit.library_dirs);
    changes.push_back(
        clue.adding(Tool::linker, {is_known && clue.is_defined_by(DefinedBy::manifest) ? file.string() : "-l" + name}));
    if (clue.is_defined_by(DefinedBy::manifest)) {
      changes[0].advice =
          name == "torch_python" ? "set abi = \"python\"" : fmt::format("add \"{}\" to the op's libraries", name);
    }
    changes.push_back(
        clue.adding(Tool::linker, file.extension() == ".a" ? Strings{file} : Strings{file, "-Wl,-rpath," + folder}));
  }
  for (Change& change : changes) change.cause = file.string() + " defines it";
  if (has_item(clue.attempt.link, "-l" + name) || has_item(clue.attempt.link, file.string())) {
    changes[0].advice = fmt::format("name {} last among the libraries", name);
    changes[0].cause += ", but an archive gives only what the files before it in the link need";
  }
  return changes;
}

// A command of the op's for a file of that language, or else a plain one.
Strings command_for(const Clue& clue, const fs::path& source) {
  const Tool tool = is_cuda_source(source) ? Tool::nvcc : Tool::cxx;
  Strings argv;
  for (const Strings& other : clue.attempt.compiles) {
    if (argv.empty() && tool_of_compile(other) == tool) argv = other;
  }
  remove_unit(argv, {"-o", value_of(argv, "-o")});
  remove_unit(argv, {"-c", value_of(argv, "-c")});
  if (argv.empty() && tool == Tool::nvcc) argv = clue.nvcc_in_place_of(clue.attempt.compiles.at(0));
  if (argv.empty() || (tool == Tool::nvcc && !is_plain(source.native()))) return {};
  if (source.extension() == ".c") append(argv, {"-x", "c"});
  append(argv, {"-c", source});
  return argv;
}

Leads leads_from_sources(const Clue& clue, const std::string& symbol) {
  const std::string name = unqualified_name(symbol);
  Leads leads;
  if (clue.attempt.compiles.empty() || !clue.work.project || !search("^\\w+$", name)) return leads;
  Paths compiled;
  for (const Strings& argv : clue.attempt.compiles) compiled.emplace_back(value_of(argv, "-c"));
  for_each_file(clue.project(), clue.deadline, [&](const fs::path& source) {
    if (!search("^\\.(c|cc|cpp|cxx|cu)$", source.extension().native()) || !clue.is_own_file(source)) return;
    const std::string line = leads.changes.size() < kProvidersTried ? defining_line(source, name) : "";
    if (line.empty()) return;
    if (has_item(compiled, source)) {
      const auto word = search("\\b(static inline|static|inline) ", line);
      const std::string macro = macro_tested_before(source_text(source), line);
      if (!word && !macro.empty()) {
        leads.changes.push_back(clue.adding(is_cuda_source(source) ? Tool::nvcc : Tool::cxx, {"-D" + macro}));
        leads.changes.back().cause =
            fmt::format("{} defines it only where the macro {} is set", source.string(), macro);
      }
      if (!word) return;
      leads.changes.push_back(
          {[=](Attempt& attempt) {
             attempt.edits.push_back({source, line, replace_all(line, (*word)[0], "")});
           },
           fmt::format("take `{}` off `{}` in {}", (*word)[1], name, source.string()),
           fmt::format("{} defines it as `{}`, so other files cannot call it", source.string(), (*word)[1])});
      return;
    }
    const Strings argv = command_for(clue, source);
    if (is_cuda_source(source) &&
        (argv.empty() || (clue.work.project->has_cuda_table && clue.work.project->is_built_without_cuda))) {
      leads.finding = {fmt::format("{} seems to define it, and this build leaves CUDA code out", source.string()),
                       "build with CUDA, or make the call depend on a macro that only a build with CUDA defines",
                       Kind::underlinked};
      return;
    }
    if (argv.empty()) return;
    const std::string cudart = is_cuda_source(source) ? clue.machine.toolkit.cudart.string() : "";
    const auto compile_it = [=](Attempt& attempt) {
      attempt.compiles.push_back(argv);
      if (!cudart.empty()) attempt.link.push_back(cudart);
    };
    leads.changes.push_back({compile_it,
                             fmt::format("add {} to the {}", clue.written(source),
                                         !clue.is_defined_by(DefinedBy::manifest) ? "extension's sources"
                                         : source.extension() == ".c"             ? "op's c_sources"
                                                                                  : "op's sources"),
                             source.string() + " defines it"});
  });
  return leads;
}

// One header declares an inline function, and the op does not include the one that defines it.
Leads leads_for_inline(const Clue& clue, const std::string& plain) {
  const std::string name = unqualified_name(plain);
  const Strings parts = split(plain.substr(0, plain.find('(')), ": ");
  if (parts.size() < 2 || !search("^\\w+$", name + parts[parts.size() - 2]) || parts.back() != name ||
      clue.machine.torch.include_dirs.empty())
    return {};
  const std::string pattern = fmt::format("^inline .*\\b{}::{}\\(", parts[parts.size() - 2], name);
  Leads leads;
  if (parts[0] != "torch" && parts[0] != "at" && parts[0] != "c10") return leads;
  const fs::path& folder = clue.machine.torch.include_dirs.at(0);
  for_each_file(folder, clue.deadline, [&](const fs::path& file) {
    const std::string text = leads.changes.empty() ? source_text(file) : "";
    if (!has_text(text, "::" + name + "(") || !search(pattern.c_str(), text)) return;
    // The definitions of x.h are often in x_inl.h, which x.h includes.
    std::string header = file.lexically_relative(folder);
    const std::string outer = replace_all(replace_all(header, "_inl.h", ".h"), "-inl.h", ".h");
    if (is_file(folder / outer)) header = outer;
    leads.changes.push_back({clue.adding(Tool::cxx, {"-include", header}).apply,
                             fmt::format("add `#include <{}>` where it is called", header),
                             fmt::format("it is an inline function, which {} defines", header)});
  });
  return leads;
}

// A flag that brings a runtime with it may have reached only the compiles, or a library may have a header-only form.
Changes flags_that_define(const Clue& clue, const std::string& symbol) {
  Changes changes;
  Strings flags;
  for (const Strings& argv :
       search("^(__kmpc_|GOMP_|omp_|__gcov|__[a-z]*san_)", symbol) ? clue.attempt.compiles : std::vector<Strings>()) {
    for (const std::string& word : argv) {
      const auto flag = search("(-fopenmp|--coverage|-fprofile-arcs|-fsanitize=)[a-z,=]*", word);
      if (flag && !has_item(clue.attempt.link, (*flag)[0])) append_new(flags, (*flag)[0]);
    }
  }
  for (const std::string& flag : flags) {
    changes.push_back(clue.adding(Tool::linker, {flag}));
    changes.back().cause = flag + " is given to the compiler and not to the link, so its runtime is left out";
  }
  if (demangle(symbol).starts_with("fmt::") || has_text(demangle(symbol), " fmt::v")) {
    changes.push_back(clue.adding(Tool::cxx, {"-DFMT_HEADER_ONLY"}));
    changes.back().cause = "torch has fmt's headers, but does not export its functions";
  }
  return changes;
}

}  // namespace

Leads leads_for_symbol(const Clue& clue) {
  if (clue.guess.trust != Trust::none) return {};
  if (const auto reference = search("undefined reference to `([^']+)'", clue.output);
      reference && clue.work.stage == Stage::link) {
    const Leads leads = leads_from_sources(clue, (*reference)[1]);
    return leads.changes.empty() && !leads.finding ? leads_for_inline(clue, (*reference)[1]) : leads;
  }
  const auto missing = search("([^ :]*): undefined symbol: ([^ ,]+)", clue.output);
  if (clue.work.stage != Stage::load || !missing) return {};
  const std::string& symbol = (*missing)[2];
  const bool is_the_ops = fs::path((*missing)[1]).filename() == clue.library.filename();
  for (const std::string& word : clue.attempt.link) {
    if (word.ends_with(".a") && is_file(word) && archive_defines(word, symbol)) return {uses_of_library(clue, word)};
  }
  Leads leads = is_the_ops ? leads_from_sources(clue, symbol) : Leads();
  if (leads.changes.empty() && !leads.finding && !clue.attempt.compiles.empty())
    leads = leads_for_inline(clue, demangle(symbol));
  if (!leads.changes.empty() || leads.finding) return leads;
  if (!clue.attempt.compiles.empty()) leads.changes = flags_that_define(clue, symbol);
  for (const fs::path& file : libraries_that_define(clue, symbol)) {
    if (Leads other = leads_for_other_copy(clue, file); other.finding) return other;
    append(leads.changes, uses_of_library(clue, file));
  }
  if (!leads.changes.empty() || !symbol.starts_with("_Z") ||
      has_text(demangle(symbol), "::" + unqualified_name(symbol)))
    return leads;
  for (const fs::path& file : libraries_that_define(clue, unqualified_name(symbol))) {
    leads.finding = {fmt::format("{} defines it as a C function, and the op declares it as a C++ one", file.string()),
                     "put its declaration, or the #include that has it, inside extern \"C\" { }", Kind::underlinked};
  }
  return leads;
}

}  // namespace opsbuild
