#include "session/explanations.hpp"

#include <fmt/format.h>

#include "experiment/attempt.hpp"
#include "experiment/failed_step.hpp"
#include "support/process.hpp"

namespace opsbuild {

// Experiments change a compile and a link apart, so a command that does both is repeated as two.
Problem explain_compile(const protocol::ExplainCompile& request, Worker& worker) {
  const Machine& machine = worker.machine();
  Strings words = request.command.words;
  const std::string named = words.at(0);
  words[0] = find_program(named);
  if (words[0].empty()) {
    return machine.compiler.problem.value_or(
        Problem{fmt::format("{} has run `{}`, which is not a program here", request.package, named),
                "install it, or name another compiler in CC or CXX", Kind::cxx_missing});
  }
  const Project project{
      {.defined_by = DefinedBy::package, .package = request.package, .package_version = request.release},
      request.command.folder};
  const ScratchFolder scratch(worker.session.folder());
  const Invocation whole = Invocation::of_command(words).without(Role::output);
  const std::string source = source_of(whole);
  const std::string object = scratch.path() / "compiled.o";
  const Invocation flags =
      whole.rewritten([&](const Option& option) { return option.role != Role::input || option.value != source; });
  const bool only_compiles = !whole.options(Role::compile_only).empty();
  const Invocation compile = flags.without({Role::compile_only, Role::library, Role::library_folder, Role::input})
                                 .with({"-c", source, "-o", object});
  Invocation link = whole.without(Role::language).with({"-o", scratch.path() / "linked.so"});
  replace_value(link, Role::input, source, object);

  for (const auto& [stage, step] : {std::pair{Stage::compile, compile}, {Stage::link, link}}) {
    if (stage == Stage::link && only_compiles) break;
    const Outcome outcome = run({step.words(), request.command.folder, {{"LC_ALL", "C"}}, 0});
    if (outcome.ok()) continue;
    FailedStep failed{stage, step.words(), outcome.output, request.command.folder, project};
    if (stage == Stage::link) failed.compiles = {compile.words()};
    return worker.explained(describe_step(failed, machine));
  }
  return {fmt::format("{}'s own compile with {} has failed, and passes when it is repeated", request.package, named),
          "see its output above; the machine may have been short of memory or of disk space"};
}

}  // namespace opsbuild
