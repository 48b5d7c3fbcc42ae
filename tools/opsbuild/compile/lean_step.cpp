#include "compile/lean_step.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "lean/reach.hpp"
#include "support/child.hpp"
#include "support/installation.hpp"

namespace opsbuild {
namespace {

constexpr const char* kLeanProgram = "OPSBUILD_LEAN";
constexpr const char* kLeanFolders = "OPSBUILD_LEAN_FOLDERS";
constexpr const char* kLeanSource = "OPSBUILD_LEAN_SOURCE";  // empty for nvcc, which asks for the preprocessor itself
// A file to create if the guess of bodies is wrong. Without it there is no guess.
constexpr const char* kLeanWrongGuess = "OPSBUILD_LEAN_WRONG_GUESS";
constexpr const char* kNvccsTextForGpu = ".cpp1.ii";

// GCC's standard library, and the compiler's functions for vector instructions.
bool is_compilers_library(std::string_view file) {
  constexpr std::string_view kStandard = "/include/c++/";
  const size_t at = file.find(kStandard);
  if (at != std::string_view::npos) return file.substr(at + kStandard.size()).find_first_of("0123456789") == 0;
  return file.ends_with("intrin.h") && (has_text(file, "/lib/gcc/") || has_text(file, "/lib/clang/"));
}

std::string lean_text(std::string_view text, Bodies bodies) {
  if (!has_text(text, "/ATen/")) return std::string(text);
  const Paths folders = variable_paths(kLeanFolders);
  std::map<std::string_view, bool> known;
  const auto is_library = [&](std::string_view file) {
    const std::string_view folder = file.substr(0, file.rfind('/'));
    const auto holds_it = [&](const fs::path& root) { return is_within(resolved(folder), root); };
    const auto [entry, is_new] = known.try_emplace(folder);
    if (is_new) entry->second = std::ranges::any_of(folders, holds_it);
    return entry->second || is_compilers_library(file);
  };
  return without_unreachable(text, is_library, bodies);
}

class StandIn {
 public:
  explicit StandIn(const Strings& arguments)
      : path_(arguments.at(0)),
        words_(arguments.begin() + 1, arguments.end()),
        command_(expand_option_files(Invocation::of_command(Dialect::cc, words_), ".").invocation) {}

  // As `waitpid` gives it. Empty if the compiler should run as it was called.
  std::optional<int> run() const {
    if (only_preprocesses(command_)) return preprocess();
    const Strings inputs = command_.values(Role::input);
    if (inputs.size() != 1 || fs::path(inputs[0]).filename() != variable(kLeanSource) ||
        !command_.has(Role::compile_only) || command_.has(Role::other_phase) || !command_.has(Role::output))
      return std::nullopt;
    return compile(inputs[0]);
  }

  // nvcc's last step compiles what it has written for the host.
  [[noreturn]] void step_aside() const {
    const bool compiles_lean_text = variable(kLeanSource).empty() && command_.has(Role::compile_only);
    become_program(path_, compiles_lean_text ? with_larger_heap(words_) : words_);
  }

 private:
  bool is_clang() const { return has_text(resolved(path_).filename().native(), "clang"); }

  int run_compiler(const Strings& words, int output = STDOUT_FILENO, int errors = STDERR_FILENO) const {
    return wait_for_child(start_child(path_, words, output, errors));
  }

  // GCC spends a tenth of its time on collecting garbage, which frees less than lean headers have saved. With this it
  // starts at 1 GB. The code is the same, and a project's own value comes later and wins.
  Strings with_larger_heap(Strings words) const {
    if (!is_clang()) words.insert(words.begin() + 1, "--param=ggc-min-heapsize=524288");
    return words;
  }

  int preprocess() const {
    const std::string output = command_.last(Role::output).value_or("-");
    if (output != "-") {
      const int status = run_compiler(command_.words());
      // A device link may make the code of a relocatable object, and a tripwire would go off too late.
      const bool is_relocatable = has_item(command_.values(Role::define), "__CUDACC_RDC__");
      const Bodies bodies = output.ends_with(kNvccsTextForGpu) && !is_relocatable ? Bodies::for_gpu : Bodies::all;
      if (status == 0 && is_file(output))
        write_file(fs::absolute(output), lean_text(MappedFile(output).bytes(), bodies));
      return status;
    }
    const ScratchFolder scratch(temporary_root());
    const fs::path file = scratch.path() / "output";
    const int status = run_compiler(command_.words(), Descriptor(creat(file.c_str(), 0600)).get());
    const std::string text = lean_text(read_file(file), Bodies::all);
    return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() ? status : W_EXITCODE(1, 0);
  }

  std::optional<int> compile(const std::string& source) const {
    const ScratchFolder scratch(temporary_root());
    const fs::path full = scratch.path() / "full";
    const fs::path lean = scratch.path() / fs::path(source).filename().replace_extension(".ii");
    const fs::path errors = scratch.path() / "errors";
    // Clang would warn of the flags that are meant for the other half.
    const Invocation whole = command_.with(is_clang() ? Strings{"-Qunused-arguments"} : Strings());
    Invocation first = whole.without({Role::compile_only, Role::output}).with({"-E", "-o", full});
    if (!is_clang()) first = first.with({"-fpch-preprocess"});
    const auto run_quietly = [&](const Strings& words) {
      return run_compiler(words, STDOUT_FILENO, Descriptor(creat(errors.c_str(), 0600)).get());
    };
    if (run_quietly(first.words()) != 0) return std::nullopt;
    const MappedFile text(full);
    if (needs_its_source(text.bytes())) return std::nullopt;
    fmt::print(stderr, "{}", read_file(errors));

    // The comments that mark a fall from one case to the next are gone.
    const Invocation second = whole.without({Role::input, Role::language, Role::depfile, kForcedFiles})
                                  .with({"-Wno-implicit-fallthrough", lean});
    const auto compile_with = [&](Bodies bodies) {
      write_file(lean, lean_text(text.bytes(), bodies));
      return run_quietly(with_larger_heap(second.words()));
    };
    // Where the linker makes the code, a tripwire would go off too late.
    const bool guesses = !variable(kLeanWrongGuess).empty() && !command_.has(Role::late_code);
    int status = compile_with(guesses ? Bodies::expected : Bodies::all);
    if (guesses && status != 0 && has_text(read_file(errors), kTripwire)) {
      const Descriptor mark(creat(variable(kLeanWrongGuess).c_str(), 0600));
      status = compile_with(Bodies::all);
    }
    fmt::print(stderr, "{}", read_file(errors));
    return status;
  }

  // Part of the code may lie in a precompiled header. And the preprocessor keeps each token's line, but not its column.
  static bool needs_its_source(std::string_view text) {
    constexpr std::string_view kSigns[] = {"#pragma GCC pch_preprocess", "__builtin_COLUMN", "source_location::column"};
    const auto has = [&](std::string_view part) { return has_text(text, part); };
    return std::ranges::any_of(kSigns, has) || (has("source_location") && (has(".column") || has("->column")));
  }

  std::string path_;
  Strings words_;
  Invocation command_;
};

}  // namespace

Environment lean_variables(const Compile& compile, const Experience& experience, const Torch& torch,
                           const fs::path& work) {
  if (experience.needs_full_headers == OPSBUILD_VERSION) return {};
  const bool is_cuda = compile.language == Language::cuda;
  if (!compile.may_include_aten || !(is_cuda || compile.language == Language::cxx)) return {};
  const Invocation command = expand_option_files(compile.command, compile.folder).invocation;
  const std::string library = front_library(work);
  if (library.empty() || uses_clangs_precompiled_header(command)) return {};
  Strings folders;  // conda makes links of those below the first
  for (const fs::path& folder : torch.include_dirs) {
    for (const char* part : {".", "ATen", "c10", "torch"}) append_new(folders, resolved(folder / part));
  }
  // sccache does not pass LD_PRELOAD on to its server. The other way slows programs down before glibc 2.35.
  const char* loader = has_text(join(compile.launcher, " "), "sccache") ? "LD_AUDIT" : "LD_PRELOAD";
  const std::string others = variable(loader);
  return {{loader, has_text(others, library) ? others : others + (others.empty() ? "" : ":") + library},
          {kLeanProgram, own_program()},
          {kLeanFolders, join(folders, ":")},
          {kLeanWrongGuess, experience.needs_all_bodies == OPSBUILD_VERSION ? "" : wrong_guess_file(compile, work)},
          {kLeanSource, is_cuda ? "" : fs::path(compile.input.back()).filename()}};
}

fs::path wrong_guess_file(const Compile& compile, const fs::path& work) {
  return work / (compile.object + ".wrong_guess");
}

int stand_in_for_compiler(const Strings& arguments) {
  unsetenv(kLeanProgram);
  const StandIn stand_in(arguments);
  const std::optional<int> status = stand_in.run();
  if (!status) stand_in.step_aside();
  return pass_on_status(*status);
}

}  // namespace opsbuild
