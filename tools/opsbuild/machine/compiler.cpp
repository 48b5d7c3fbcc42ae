#include "machine/compiler.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "invocation/hidden_flags.hpp"
#include "invocation/paths.hpp"
#include "machine/cpu.hpp"
#include "machine/search_path.hpp"
#include "model/op.hpp"
#include "support/glob.hpp"
#include "support/hash.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// It needs the C and C++ headers, libstdc++ to link with, and the parts of the language that torch's headers use.
constexpr const char* kHostProbe = R"(#include <cstdint>
#include <new>
#include <type_traits>
#if __cplusplus > 201703L
#include <concepts>
#include <version>
static_assert(std::integral<int>);
#endif
#if defined(TORCH_NEEDS_GCC_9) && !defined(__clang__) && __GNUC__ < 9
#error too old version of GCC
#endif
int* opsbuild_probe();
int* opsbuild_probe() { return std::is_integral_v<int> ? new int : nullptr; }
)";

// CXX may be a path with spaces, or a command such as `ccache g++ -m64`. Returns the word that names the compiler.
std::string read_cxx(Compiler& compiler) {
  const Strings words = find_program(variable("CXX")).empty() ? variable_words("CXX") : Strings{variable("CXX")};
  const auto flags = std::find_if(words.begin() + 1, words.end(), [](const auto& w) { return w.starts_with('-'); });
  compiler.launcher.assign(words.begin(), flags - 1);
  compiler.arguments.assign(flags, words.end());
  compiler.path = find_program(*(flags - 1));
  const bool launcher_missing = !compiler.launcher.empty() && find_program(words[0]).empty();
  if (launcher_missing) compiler.path.clear();
  if (!launcher_missing && !compiler.launcher.empty()) compiler.launcher[0] = find_program(words[0]);
  return launcher_missing ? words[0] : *(flags - 1);
}

// What the test that has printed `output` ran and read. It is empty where the flags may choose other programs.
std::optional<ProofBasis> basis_of_test(const Compiler& compiler, const std::string& output, const fs::path& scratch) {
  Strings flags = compiler.arguments;
  append(flags, compiler.cxx_flags);
  append(flags, compiler.link_flags);
  const Invocation given(Dialect::cc, flags);
  if (given.has({Role::toolchain, Role::option_file})) return std::nullopt;
  const IncludePath searched = parse_include_path(output);
  ProofBasis basis{{compiler.path}, {}, {}};
  for (const Strings& folders : {searched.angled, searched.passed_over, given.values(Role::library_folder)})
    basis.folders.insert(basis.folders.end(), folders.begin(), folders.end());
  for (const std::string name : {"cc1plus", "as", "collect2", "ld"}) {
    Strings argv = compiler_argv(compiler);
    argv.push_back("-print-prog-name=" + name);
    const fs::path program = find_program(trim(run(compiler_command(argv, scratch)).output));
    if (!program.empty()) basis.programs.push_back(program);
  }
  for (const char* list : {"probe.d", "headers.d"}) {
    for (const std::string& file : parse_depfile(try_read_file(scratch / list).value_or(""))) {
      if (file.starts_with('/') && is_file(file)) append_new(basis.files, file);
    }
  }
  if (const auto plugin = search(" -plugin (/[^ ]+)", output)) basis.files.emplace_back((*plugin)[1]);
  return basis;
}

// A wrapper may add flags from a file or a variable, so the compiler behind it is asked which ones have reached it.
Strings flags_that_arrive(const Compiler& compiler, const fs::path& scratch) {
  write_file(scratch / "asked.cpp", "");
  Strings options;
  for (const char* step : {"-c", "-shared"}) {
    Strings argv = compiler_argv(compiler);
    append(argv, {"-###", step, "asked.cpp", "-o", "asked"});
    const std::string output = run(compiler_command(argv, scratch)).output;
    for (const std::string& word : split(replace_all(output, resolved(scratch).native(), "."), " \n")) {
      if (!search("(^|[=\"])\\./|-compilation-dir=", word)) options.push_back(word);  // all but temporary files
    }
  }
  return options;
}

void try_compiler(Compiler& compiler, const Platform& platform, const fs::path& scratch, const ProofFolder& proofs) {
  const auto run_with = [&](const Strings& arguments) {
    Strings argv = compiler_argv(compiler);
    append(argv, arguments);
    return run(compiler_command(argv, scratch));
  };
  const auto refuse = [&](const std::string& how) {
    compiler.problem = {fmt::format("the C++ compiler {} {}", compiler.path.string(), how),
                        "install g++ again, or name another compiler with CXX="};
  };
  const auto give_up = [&](const Outcome& outcome) {
    refuse(outcome.ending());
    compiler.problem->fix.insert(0, "if the machine is only slow or busy, raise OPSBUILD_PROBE_TIMEOUT; else ");
  };
  const Outcome banner = run_with({"--version"});
  if (banner.timed_out_after_s > 0) return give_up(banner);
  if (!banner.ok()) return refuse(without_values(banner.summary()));
  compiler.is_clang = has_text(banner.output, "clang");
  compiler.version = search("(version|\\)) ([0-9]+\\.[0-9]+(\\.[0-9]+)?)", banner.output).value_or(Strings(3))[2];

  Strings last_argv;
  const auto compile = [&](Strings arguments) {
    append(arguments, {fmt::format("-std=c++{}", platform.torch.standard()), "-fPIC", "-shared", "-w", "probe.cpp",
                       "-o", "probe.so"});
    if (!older(platform.torch.version, "2.2.2")) arguments.emplace_back("-DTORCH_NEEDS_GCC_9");
    // Sanitizers leave their runtime undefined on purpose.
    if (!Invocation(Dialect::cc, arguments).has(Role::sanitizer)) arguments.emplace_back("-Wl,-z,defs");
    fs::remove(scratch / "probe.so");
    append(last_argv = compiler_argv(compiler), arguments);
    return run_with(arguments);
  };
  Strings flags = compiler.cxx_flags;
  append(flags, compiler.link_flags);
  Strings key = compiler_argv(compiler);
  append(key, flags);
  append(key, {banner.output, platform.torch.version});
  const std::optional<std::string> remembered = recall_proof(proofs, key);
  append(flags, {"-MD", "-MF", "headers.d", "-v"});
  flags.emplace_back("-Wl,--dependency-file=probe.d");
  Outcome outcome = remembered ? Outcome{.output = *remembered, .start_error = ""} : compile(flags);
  if (!outcome.ok() &&
      search("(unrecognized|unknown) .*--dependency-file|--dependency-file.*unknown", outcome.output)) {
    compiler.linker_writes_depfile = false;  // binutils before 2.35
    flags.pop_back();
    outcome = compile(flags);
  }
  if (outcome.ok() && !remembered && !is_file(scratch / "probe.so"))
    return refuse("reports success but writes no library");
  if (outcome.timed_out_after_s > 0) return give_up(outcome);
  if (outcome.ok()) {
    const std::string proper = search("^ (.*/cc1plus) ", outcome.output).value_or(Strings(2))[1];
    const std::string driver = search("^COLLECT_GCC=(.*)|^ \"([^\"]*)\" -cc1 ", outcome.output)
                                   .value_or(Strings(3))[compiler.is_clang ? 2 : 1];
    Strings identity = {banner.output, hash_tool(compiler.path), hash_tool(proper)};
    for (const char* name : {"LD_RUN_PATH", "SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS"})
      identity.push_back(variable(name));
    for (const char* name : kFolderVariables) {
      identity.emplace_back(name);
      for (const fs::path& folder : variable_paths(name)) identity.push_back(folder);
    }
    for (const fs::path& folder : variable_paths("C_INCLUDE_PATH")) identity.push_back("for C: " + folder.string());
    append(identity, parse_include_path(outcome.output).angled);
    if (resolved(compiler.path) != resolved(find_program(driver)))
      append(identity, flags_that_arrive(compiler, scratch));
    compiler.identity = hash_words(identity);
    const bool is_new_proof = !remembered && proofs.is_writable && compiler.linker_writes_depfile;
    if (const auto basis = is_new_proof ? basis_of_test(compiler, outcome.output, scratch) : std::nullopt) {
      keep_proof(proofs, key, outcome.output, *basis, "compiler");
    }
    return;
  }

  outcome = compile(Invocation(Dialect::cc, flags).without(Role::process).words());
  FailedWork work{.output = outcome.output + "\n" + outcome.ending(),
                  .compiles = {last_argv},
                  .files = {{"probe.cpp", kHostProbe}}};
  work.error = fmt::format("the C++ compiler {} cannot build a small library: {}", compiler.path.string(),
                           first_error(work.output));
  work.guess = diagnose_output(work.output, toolchain_facts(platform, compiler, Toolkit(), scratch)).value_or(Guess());
  if (compiler.cxx_flags.size() + compiler.link_flags.size() > 0 && compile({}).ok()) {
    work.guess = {{"it fails only with the flags in CXXFLAGS and LDFLAGS", "correct or unset those variables"},
                  Trust::cause};
  }
  compiler.problem = untried_problem(work);
  compiler.failed_test = std::make_shared<FailedWork>(work);
}

// Compilers run in a private folder, and the paths in a variable's flags are meant from the current one.
Strings meant_from_here(Dialect dialect, const Strings& flags) {
  const auto with_home = [](Option& option) {
    if (option.value.starts_with('~') && option.role != Role::define) option.value = user_path(option.value);
    return true;
  };
  if (flags.empty()) return flags;
  return with_absolute_paths(Invocation(dialect, flags).rewritten(with_home), fs::current_path()).words();
}

// Both names count, since either may be that of a link, such as c++, or of a launcher that stands in for it.
std::string names_of(const fs::path& compiler) {
  return compiler.empty() ? "" : compiler.filename().string() + " " + resolved(compiler).filename().string();
}

}  // namespace

Strings compile_variables() {
  Strings values = {resolved(find_program("c++")), resolved(find_program("g++"))};
  for (const char* name :
       {"CXX", "CC", "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX",
        "SOURCE_DATE_EPOCH", "CCC_OVERRIDE_OPTIONS", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}) {
    values.push_back(variable(name));
  }
  return values;
}

Strings toolchain_variables() {
  Strings values = compile_variables();
  append(values, {variable("LIBRARY_PATH"), variable("LD_RUN_PATH")});
  return values;
}

Command compiler_command(Strings argv, const fs::path& work, const fs::path& folder) {
  if (!folder.empty())
    return {std::move(argv), folder, {{"LC_ALL", "C"}, {"TMPDIR", is_plain(work.native()) ? work : "/tmp"}}};
  // A relative TMPDIR keeps the folder's own name, whatever is in it, out of nvcc's inner shell.
  Command command{std::move(argv), work, {{"LC_ALL", "C"}, {"TMPDIR", "."}}};
  const auto make_absolute = [&](const char* name) {
    const Paths absolute = variable_paths(name);
    if (!absolute.empty()) command.environment[name] = join({absolute.begin(), absolute.end()}, ":");
  };
  std::ranges::for_each(kFolderVariables, make_absolute);
  make_absolute("C_INCLUDE_PATH");
  return command;
}

Strings compiler_argv(const Compiler& compiler) {
  Strings argv = {compiler.path};
  append(argv, compiler.arguments);
  return argv;
}

Variables read_variables() {
  Variables variables;
  for (const char* name : {"CXX", "CXXFLAGS", "LDFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}) {
    Strings words = shell_split(variable(name)).value_or(Strings());
    if (std::string_view(name) == "CXX") {  // only the flags after the compiler's name
      words.erase(words.begin(), std::ranges::find_if(words, [](const auto& w) { return w.starts_with('-'); }));
    }
    if (!words.empty()) variables[name] = meant_from_here(dialect_of_variable(name), words);
  }
  for (const char* name : kFolderVariables) {
    const std::string option = std::string_view(name) == "LIBRARY_PATH" ? "-L" : "-I";
    for (const fs::path& folder : variable_paths(name)) variables[name].push_back(option + folder.string());
  }
  return variables;
}

Paths installed_compilers(const Python& python) {
  Paths folders = variable_paths("PATH");
  if (!python.environment.empty()) append_new(folders, python.environment / "bin");
  Globber globber;
  Paths found;
  Paths real;
  for (const char* pattern : {"c++", "g++", "clang++", "*-conda-linux-gnu-c++", "g++-[0-9]*", "clang++-[0-9]*"}) {
    Paths matches;
    for (const fs::path& folder : folders) append(matches, globber.expand(folder, pattern));
    const auto number = [](const fs::path& path) {
      return Version(split(path.filename().string(), "-").back()).first();
    };
    std::ranges::stable_sort(matches, std::greater<>(), number);
    for (const fs::path& match : matches) {
      if (!is_program(match) || has_item(real, resolved(match))) continue;
      found.push_back(match);
      real.push_back(resolved(match));
    }
  }
  return found;
}

Compiler probe_compiler(const Platform& platform, const fs::path& scratch, const ProofFolder& proofs) {
  write_file(scratch / "probe.cpp", kHostProbe);
  Compiler blank;
  std::string name;
  try {
    blank.cxx_flags = meant_from_here(Dialect::cc, variable_words("CXXFLAGS"));
    blank.link_flags = meant_from_here(Dialect::cc, variable_words("LDFLAGS"));
    if (!variable("CXX").empty()) name = read_cxx(blank);
    blank.torchs_choice = names_of(variable("CXX").empty() ? find_program("c++") : blank.path);
  } catch (const Error& error) {
    blank.problem = error.problem();
    return blank;
  }
  if (!variable("CXX").empty()) {
    if (blank.path.empty()) {
      blank.problem = {fmt::format("CXX names `{}`, which is not a program here", name),
                       "unset CXX, or set it to an installed compiler, as in CXX=g++", Kind::cxx_missing};
    } else {
      try_compiler(blank, platform, scratch, proofs);
    }
    return blank;
  }

  std::optional<Compiler> first_tried;
  // The first nearly always works, and is found with no listing of PATH's folders.
  const fs::path usual = find_program("c++");
  for (const bool is_first : {true, false}) {
    for (const fs::path& path : is_first ? Paths{usual} : installed_compilers(platform.python)) {
      if (path.empty() || (!is_first && path == usual)) continue;
      Compiler compiler = blank;
      compiler.path = path;
      try_compiler(compiler, platform, scratch, proofs);
      if (!compiler.problem) return compiler;
      if (!first_tried) first_tried = compiler;
    }
  }
  blank.problem = {"no C++ compiler was found: c++, g++ and clang++ are not on PATH, under any version",
                   "install one with `apt install g++`, or build on another machine and copy the prefix here",
                   Kind::cxx_missing};
  return first_tried.value_or(blank);
}

Strings probe_cpu_features(const Compiler& compiler, const Strings& flags, const fs::path& scratch) {
  Strings argv = compiler_argv(compiler);
  append(argv, flags);
  append(argv, {"-dM", "-E", "-x", "c++", "/dev/null"});
  const Outcome outcome = run(compiler_command(argv, scratch));
  if (!outcome.ok()) {
    throw Error(
        {fmt::format("{}, asked for the CPU's features, {}", compiler.path.string(), without_values(outcome.summary())),
         "check the op's -m flags and CXXFLAGS"});
  }
  return features_in_macros(outcome.output);
}

}  // namespace opsbuild
