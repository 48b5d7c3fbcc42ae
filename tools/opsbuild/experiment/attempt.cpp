#include "experiment/attempt.hpp"

namespace opsbuild {

Attempt attempt_at(const FailedWork& work) {
  Attempt attempt{{}, Invocation::of_command(work.link)};
  for (const Strings& argv : work.compiles) attempt.compiles.push_back(Invocation::of_command(argv));
  return attempt;
}

fs::path source_of(const Invocation& compile) {
  // A flag that the compiler does not know, such as /O2, counts as an input too.
  const Strings inputs = compile.values(Role::input);
  const auto source =
      std::find_if(inputs.rbegin(), inputs.rend(), [](const fs::path& file) { return file.has_extension(); });
  return source == inputs.rend() ? "" : *source;
}

Invocation compiling_as_c(const Invocation& compile) {
  return compile.without({Role::standard, Role::language, Role::input}).with({"-x", "c", source_of(compile)});
}

bool remove_argument(Invocation& command, const Argument& argument) {
  const Invocation before = command;
  for (const Option& unwanted : argument.options) {
    long left = std::ranges::count(command.options(), unwanted);
    command = command.rewritten([&](const Option& option) { return option != unwanted || --left > 0; });
  }
  return command != before;
}

void replace_value(Invocation& command, Roles roles, const std::string& from, const std::string& to) {
  command = command.rewritten([&](Option& option) {
    if (roles.has(option.role) && option.value == from) option.value = to;
    return true;
  });
}

void add_flags(Attempt& attempt, Tool tool, const Strings& flags) {
  if (tool == Tool::linker && attempt.has_link()) attempt.link = attempt.link.with(flags);
  for (Invocation& compile : attempt.compiles) {
    if (tool_of(compile) == tool) compile = compile.with(flags);
  }
}

}  // namespace opsbuild
