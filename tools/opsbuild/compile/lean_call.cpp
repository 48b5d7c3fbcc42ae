#include "compile/lean_call.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include "invocation/paths.hpp"
#include "lean/reach.hpp"
#include "support/child.hpp"
#include "support/environment.hpp"

namespace opsbuild {
namespace {

// GCC's standard library, and the compiler's functions for vector instructions.
bool is_compilers_library(std::string_view file) {
  constexpr std::string_view kStandard = "/include/c++/";
  const size_t at = file.find(kStandard);
  if (at != std::string_view::npos) return file.substr(at + kStandard.size()).find_first_of("0123456789") == 0;
  return file.ends_with("intrin.h") && (has_text(file, "/lib/gcc/") || has_text(file, "/lib/clang/"));
}

}  // namespace

int LeanCall::run(int output, int errors) const {
  return wait_for_child(start_child(path, words, output, errors));
}

int LeanCall::run_with_errors_in(const fs::path& file) const {
  return run(STDOUT_FILENO, Descriptor(creat(file.c_str(), 0600)).get());
}

Invocation LeanCall::command() const {
  return expand_option_files(Invocation::of_command(Dialect::cc, words), ".").invocation;
}

bool LeanCall::is_clang() const {
  return has_text(resolved(path).filename().native(), "clang");
}

// GCC spends a tenth of its time on collecting garbage, which frees less than lean headers have saved. With this it
// starts at 1 GB. The code is the same, and a project's own value comes later and wins.
LeanCall LeanCall::with_larger_heap() const {
  LeanCall larger = *this;
  if (!is_clang()) larger.words.insert(larger.words.begin() + 1, "--param=ggc-min-heapsize=524288");
  return larger;
}

int LeanCall::preprocess(Bodies bodies) const {
  const std::string output = command().last(Role::output).value_or("-");
  if (output != "-") {
    const int status = run();
    if (status == 0 && is_file(output)) write_file(fs::absolute(output), lean_text(MappedFile(output).bytes(), bodies));
    return status;
  }
  const ScratchFolder scratch(temporary_root());
  const fs::path file = scratch.path() / "output";
  const int status = run(Descriptor(creat(file.c_str(), 0600)).get());
  const std::string text = lean_text(read_file(file), bodies);
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() ? status : W_EXITCODE(1, 0);
}

bool reads_aten(std::string_view preprocessed) {
  return has_text(preprocessed, "/ATen/");
}

std::string lean_text(std::string_view preprocessed, Bodies bodies) {
  if (!reads_aten(preprocessed)) return std::string(preprocessed);
  const Paths folders = variable_paths(kLeanFolders);
  std::map<std::string_view, bool> known;
  const auto is_library = [&](std::string_view file) {
    const std::string_view folder = file.substr(0, file.rfind('/'));
    const auto holds_it = [&](const fs::path& root) { return is_within(resolved(folder), root); };
    const auto [entry, is_new] = known.try_emplace(folder);
    if (is_new) entry->second = std::ranges::any_of(folders, holds_it);
    return entry->second || is_compilers_library(file);
  };
  return without_unreachable(preprocessed, is_library, bodies);
}

bool note_wrong_guess(const fs::path& errors) {
  if (variable(kLeanWrongGuess).empty() || !has_text(read_file(errors), kTripwire)) return false;
  const Descriptor mark(creat(variable(kLeanWrongGuess).c_str(), 0600));
  return true;
}

}  // namespace opsbuild
