#include "compile/standard.hpp"

#include "diagnose/compile.hpp"
#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "machine/compiler.hpp"
#include "support/installation.hpp"
#include "support/parallel.hpp"

namespace opsbuild {
namespace {

std::optional<Option> old_standard_of(const Compile& compile, const Torch& torch) {
  return older_standard(expand_option_files(compile.command, compile.folder).invocation, torch.lowest_standard);
}

// Its output names the files that were read, or the first error.
Outcome preprocess(const Compile& compile, const fs::path& work) {
  Strings argv = without_anywhere(compile.command, Role::depfile, compile.folder).words();
  append(argv, {compile.language == Language::cuda ? "-Xcompiler=-Wfatal-errors" : "-Wfatal-errors", "-M",
                compile.input.back()});
  Command command = compiler_command(argv, work, compile.folder);
  command.timeout_s = 0;
  return run(command);
}

}  // namespace

bool has_standard_to_raise(const Compile& compile, const Torch& torch) {
  return compile.may_raise_standard && old_standard_of(compile, torch);
}

bool is_refused_by_torch(const Compile& compile, const Torch& torch, const fs::path& work) {
  const Outcome outcome = preprocess(compile, work);
  const std::string place = search("^(.*):[0-9]+:[0-9]+: .*error", outcome.output).value_or(Strings(2))[1];
  return !outcome.ok() && std::ranges::any_of(torch.include_dirs, [&](const fs::path& folder) {
    return is_within(resolved(place), resolved(folder));
  });
}

bool has_lerp_to_hide(const Compile& compile, const std::string& output) {
  // Clang has the name only in the lines that it quotes.
  const bool is_clangs = has_text(first_error(output), "conflicts with target of using declaration") &&
                         has_text(output, "using std::lerp;");
  return compile.may_hide_lerp && (is_clangs || search(kOwnLerpError, first_error(output)));
}

void repair_standard(Compile& compile, StandardRepairs repairs, const Torch& torch) {
  if (!repairs.is_raised && !repairs.hides_lerp) return;
  const auto repaired = [&](Invocation command) {
    if (repairs.is_raised)
      command = with_standard(expand_option_files(command, compile.folder).invocation, torch.standard());
    if (repairs.hides_lerp) command = command.with({"-isystem", own_file("headers/without_lerp/math.h").parent_path()});
    return command;
  };
  compile.command = repaired(compile.command);
  compile.argv = repaired(Invocation::of_command(compile.command.dialect(), compile.argv)).words();
}

Problem hidden_lerp_warning() {
  return {"<math.h> is read without the `lerp` that it has gained in C++20, because the project defines its own",
          "nothing more is needed; the project can rename its `lerp`"};
}

Problem raised_standard_warning(const Compile& compile, const Torch& torch) {
  const std::optional<Option> old = old_standard_of(compile, torch);
  return old_standard_warning(old ? spelled(*old) : "its -std=", torch);
}

std::vector<Problem> raise_doubtful_standards(std::vector<Compile>& compiles, const Machine& machine,
                                              const fs::path& work) {
  const std::vector<Compile> before = compiles;
  for_each_in_parallel(compiles, machine.resources.cores, [&](Compile& compile) {
    if (has_standard_to_raise(compile, machine.torch) &&
        search("/include/(ATen|c10|torch)/", preprocess(compile, work).output))
      repair_standard(compile, {.is_raised = true}, machine.torch);
  });
  std::vector<Problem> warnings;
  for (size_t i = 0; i < compiles.size(); ++i) {
    if (compiles[i].argv != before[i].argv) append_new(warnings, raised_standard_warning(before[i], machine.torch));
  }
  return warnings;
}

}  // namespace opsbuild
