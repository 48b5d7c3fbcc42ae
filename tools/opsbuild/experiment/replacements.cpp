// The tools and language settings that can take the place of those in use.
#include <fmt/format.h>

#include "experiment/suspects.hpp"
#include "invocation/meaning.hpp"
#include "machine/compiler.hpp"
#include "machine/toolkit_search.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

void add_language_settings(const Clue& clue, Changes& changes) {
  if (clue.work.stage != Stage::compile || !clue.work.project) return;
  if (search("internal compiler error|[Ii]nternal error|Segmentation fault|died due to signal 11", clue.output)) {
    changes.push_back(adding(clue.tool(), {clue.tool() == Tool::nvcc ? "-Xptxas=-O1" : "-O1"}));
    changes.back().cause = "the compiler has a fault of its own";
  }
  // Without a place in a source, the error is not about the language.
  if (!place_in(clue.error()) || search("No such file|file not found", clue.error())) return;
  const int standard = clue.machine.torch.standard();
  if (standard > 17 && !older_standard(clue.command(), standard) && clue.command().last(Role::language) != "c") {
    changes.push_back(adding(clue.tool(), {"-std=c++17"}));
    changes.back().cause = fmt::format("the code is not valid C++{}, which is the standard of torch {}", standard,
                                       clue.machine.torch.version);
    changes.back().is_workaround = true;  // it ends once the file includes ATen
  }
  if (clue.tool() == Tool::cxx && search("typeof|operator\"\"|__float128|__int128", clue.output)) {
    changes.push_back(adding(Tool::cxx, {fmt::format("-std=gnu++{}", standard)}));
    changes.back().cause = "the code uses an extension of GCC's";
  }
}

std::string version_line(const Clue& clue, const fs::path& program) {
  return first_line(clue.runner.run({{program, "--version"}, {}, {}, 5}).output).substr(0, 100);
}

// The compiler takes these from PATH.
void add_binutils(const Clue& clue, Changes& changes) {
  Paths folders = variable_paths("PATH");
  folders.emplace_back("/usr/bin");
  for (const std::string name : {"ld", "as"}) {
    const fs::path first = find_program(name);
    const auto has_another = [&](const fs::path& folder) {
      return is_program(folder / name) && resolved(folder / name) != resolved(first);
    };
    const auto other = std::ranges::find_if(folders, has_another);
    const bool is_used = name == "ld" ? !clue.command().has({Role::compile_only, Role::device_compile})
                                      : clue.work.stage == Stage::compile;
    if (first.empty() || other == folders.end() || !is_used) continue;
    const bool is_named = has_text(clue.output, first.native()) || has_text(clue.output, "Assembler messages");
    Change change = clue.putting_first("PATH", *other);
    change.cause = fmt::format("the {} {} ({}) comes first on PATH, and is too old or broken; {} is {}",
                               name == "ld" ? "linker" : "assembler", first.string(), version_line(clue, first),
                               (*other / name).string(), version_line(clue, *other / name));
    change.kind = Kind::bad_setting;
    changes.insert(is_named ? changes.begin() : changes.end(), change);
  }
}

void add_compilers(const Clue& clue, Changes& changes) {
  const Role role = clue.tool() == Tool::nvcc ? Role::host_compiler : Role::program;
  const std::string used = clue.command().last(role).value_or("");
  constexpr size_t kTried = 3;
  size_t count = 0;
  for (const fs::path& compiler : used.empty() ? Paths() : installed_compilers(clue.machine.python)) {
    if (resolved(compiler) == resolved(clue.work.links.real_path(used)) || ++count > kTried) continue;
    const auto replace = [=](Attempt& attempt) {
      replace_value(attempt.has_link() ? attempt.link : attempt.compiles.at(0), role, used, compiler);
    };
    const bool is_named_otherwise = clue.tool() == Tool::nvcc && !(variable("NVCC_CCBIN") + variable("CC")).empty();
    changes.push_back({replace, fmt::format("build with `{}={}`", is_named_otherwise ? "NVCC_CCBIN" : "CXX",
                                            shell_quote(compiler.string()))});
    changes.back().is_workaround = true;
  }
}

void add_toolkits(const Clue& clue, Changes& changes) {
  const Toolkit& used = clue.machine.toolkit;
  // The probe has tried the others itself.
  if (clue.tool() != Tool::nvcc || !clue.work.project) return;
  for (const fs::path& nvcc : installed_nvccs(clue.machine.python)) {
    const Toolkit other = describe_toolkit(nvcc, clue.machine, clue.machine.compiler, clue.work.folder);
    if (other.problem || other.home == used.home || Version(other.version).first() != Version(used.version).first())
      continue;
    const auto replace = [=](Attempt& attempt) {
      Invocation& compile = attempt.compiles[0];
      compile = compile.rewritten([&](Option& option) {
        if (option.role == Role::program) option.value = other.nvcc;
        return !kHeaderFolders.has(option.role) || !has_item(used.include_dirs, resolved(option.value));
      });
      for (const fs::path& folder : other.include_dirs) compile = compile.with({"-isystem", folder});
    };
    changes.push_back({replace, fmt::format("build with CUDA {}, as in `--cuda-home {}`", other.version,
                                            shell_quote(other.home.string()))});
    changes.back().is_workaround = true;
  }
}

}  // namespace

Changes replacements(const Clue& clue) {
  Changes changes;
  if (clue.work.stage == Stage::load) return changes;
  add_language_settings(clue, changes);
  add_binutils(clue, changes);
  add_toolkits(clue, changes);
  // Linking one compiler's objects with another shows nothing about a build with that other one.
  if (clue.work.stage == Stage::compile || !clue.work.project) add_compilers(clue, changes);
  return changes;
}

}  // namespace opsbuild
