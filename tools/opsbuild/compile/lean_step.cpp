#include "compile/lean_step.hpp"

#include <fmt/format.h>

#include "compile/lean_nvcc.hpp"
#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "support/child.hpp"
#include "support/installation.hpp"

namespace opsbuild {
namespace {

// Part of the code may lie in a precompiled header. And the preprocessor keeps each token's line, but not its column.
bool needs_its_source(std::string_view text) {
  constexpr std::string_view kSigns[] = {"#pragma GCC pch_preprocess", "__builtin_COLUMN", "source_location::column"};
  const auto has = [&](std::string_view part) { return has_text(text, part); };
  return std::ranges::any_of(kSigns, has) || (has("source_location") && (has(".column") || has("->column")));
}

std::optional<int> compile_in_two_halves(const LeanCall& call, const Invocation& command, const std::string& source) {
  const ScratchFolder scratch(temporary_root());
  const fs::path full = scratch.path() / "full";
  const fs::path lean = scratch.path() / fs::path(source).filename().replace_extension(".ii");
  const fs::path errors = scratch.path() / "errors";
  // Clang would warn of the flags that are meant for the other half.
  const Invocation whole = command.with(call.is_clang() ? Strings{"-Qunused-arguments"} : Strings());
  Invocation first = whole.without({Role::compile_only, Role::output}).with({"-E", "-o", full});
  if (!call.is_clang()) first = first.with({"-fpch-preprocess"});
  if (LeanCall{call.path, first.words()}.run_with_errors_in(errors) != 0) return std::nullopt;
  const MappedFile text(full);
  if (needs_its_source(text.bytes())) return std::nullopt;
  fmt::print(stderr, "{}", read_file(errors));

  // The comments that mark a fall from one case to the next are gone.
  const Invocation second = whole.without({Role::input, Role::language, Role::depfile, kForcedFiles})
                                .with({"-Wno-implicit-fallthrough", lean});
  const auto compile_with = [&](Bodies bodies) {
    write_file(lean, lean_text(text.bytes(), bodies));
    return LeanCall{call.path, second.words()}.with_larger_heap().run_with_errors_in(errors);
  };
  // Where the linker makes the code, a tripwire would go off too late.
  const bool guesses = !variable(kLeanWrongGuess).empty() && !command.has(Role::late_code);
  int status = compile_with(guesses ? Bodies::expected : Bodies::all);
  if (status != 0 && note_wrong_guess(errors)) status = compile_with(Bodies::all);
  fmt::print(stderr, "{}", read_file(errors));
  return status;
}

// Empty if the compiler should run as it was called. distcc and the caches ask for the preprocessor alone.
std::optional<int> run_for_cxx_file(const LeanCall& call) {
  const Invocation command = call.command();
  if (only_preprocesses(command)) return call.preprocess(Bodies::all);
  const Strings inputs = command.values(Role::input);
  if (inputs.size() != 1 || fs::path(inputs[0]).filename() != variable(kLeanSource) ||
      !command.has(Role::compile_only) || command.has(Role::other_phase) || !command.has(Role::output))
    return std::nullopt;
  return compile_in_two_halves(call, command, inputs[0]);
}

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
  const LeanCall call{arguments.at(0), {arguments.begin() + 1, arguments.end()}};
  const std::optional<int> status = variable(kLeanSource).empty() ? run_below_nvcc(call) : run_for_cxx_file(call);
  if (!status) become_program(call.path, call.words);
  return pass_on_status(*status);
}

}  // namespace opsbuild
