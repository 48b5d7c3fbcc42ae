#include "session/front.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "invocation/invocation.hpp"
#include "session/events.hpp"
#include "session/other_compilers.hpp"
#include "session/server.hpp"
#include "support/child.hpp"
#include "support/process.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

bool is_python_command(const Strings& words) {
  return !words.empty() && fs::path(words[0]).filename().native().starts_with("python");
}

// PyPI's cmake and ninja are scripts that start the real program.
std::string program_named_by(const Strings& words) {
  if (!is_python_command(words) || words.size() < 2) return words.empty() ? "" : fs::path(words[0]).filename();
  return words[1] == "-m" && words.size() > 2 ? fs::path(words[2]) : fs::path(words[1]).filename();
}

// A shell with its one line, or a cmake that builds or runs a script, and so does not configure.
bool only_starts_programs(const Strings& words) {
  const std::string name = program_named_by(words);
  const auto has = [&](const char* word) { return has_item(words, word); };
  if (name == "cmake") return std::ranges::any_of(std::array{"--build", "-E", "-P"}, has);
  const auto takes_a_line = [](const std::string& word) { return word.starts_with('-') && word.ends_with('c'); };
  return name.ends_with("sh") && words.size() > 2 && words[1].starts_with('-') &&
         std::ranges::any_of(words, takes_a_line);
}

// A cache would keep a repaired object under the key of the command as it was.
bool is_harmless_launcher(const Strings& words, const Strings& command) {
  const Strings files = Invocation::of_command(command).values({Role::input, Role::output});
  return !has_text(program_named_by(words), "cache") &&
         std::ranges::any_of(files, [&](const std::string& file) { return has_item(words, file); });
}

// A job compiles again each time that it runs, and a build does not. The outermost program tells which this is.
bool is_part_of_a_job(const std::vector<Ancestor>& ancestors) {
  for (auto ancestor = ancestors.rbegin(); ancestor != ancestors.rend(); ++ancestor) {
    const Strings& words = ancestor->words;
    const bool is_configure_script = words.size() > 1 && fs::path(words[1]).filename() == "configure";
    if (!build_tool_name(words).empty() || search("^(cmake|meson)$", program_named_by(words)) || is_configure_script)
      return false;
    if (is_python_command(words)) return true;
  }
  return true;
}

// Those below the `run` that has started us.
std::vector<Ancestor> own_ancestors() {
  std::vector<Ancestor> ancestors;
  std::error_code unreadable;
  for (pid_t process = getppid(); process > 1; process = parent_of(process)) {
    if (fs::equivalent(fmt::format("/proc/{}/exe", process), "/proc/self/exe", unreadable)) break;
    ancestors.push_back({process, process_words(process, "cmdline")});
  }
  return ancestors;
}

// Those of which the process has the end for reading, or the end for writing.
Paths open_pipes(pid_t process, fs::perms end) {
  Paths pipes;
  std::error_code closed;
  for (const fs::path& link : list_folder(fmt::format("/proc/{}/fd", process))) {
    const fs::path name = fs::read_symlink(link, closed);
    if (name.native().starts_with("pipe:") && (fs::symlink_status(link, closed).permissions() & end) == end)
      pipes.push_back(name);
  }
  return pipes;
}

// A Makefile's configure tests are in $(shell ...), whose output make reads from a pipe. A recipe shares no pipe with
// make but the jobserver's, of which it has both ends.
bool is_a_question_of_make(const std::vector<Ancestor>& ancestors) {
  const auto make =
      std::ranges::find_if(ancestors, [](const Ancestor& a) { return !build_tool_name(a.words).empty(); });
  if (make == ancestors.end() || build_tool_name(make->words) != "make") return false;
  const pid_t shell = make == ancestors.begin() ? getpid() : make[-1].process;
  return std::ranges::any_of(open_pipes(shell, fs::perms::owner_write), [&](const fs::path& pipe) {
    return has_item(open_pipes(make->process, fs::perms::owner_read), pipe) &&
           !has_item(open_pipes(shell, fs::perms::owner_read), pipe);
  });
}

protocol::Caller this_caller() {
  protocol::Caller caller{"", "", fs::current_path(), {}};
  for (const std::string& setting : child_environment({}))
    caller.variables.emplace(setting.substr(0, setting.find('=')), setting.substr(setting.find('=') + 1));
  return caller;
}

// Empty if the session has done nothing about the step.
std::optional<int> pass_to_session(const protocol::BuildStep& step) {
  const Descriptor socket(connect_to_server(variable("OPSBUILD_RUN")));
  if (socket.get() < 0) return std::nullopt;
  const Connection session(socket.get());
  session.send(stored_text({{"kind", "BuildStep"}, {"caller", this_caller()}, {"request", step}}));
  for (std::optional<int> status;;) {
    const auto answer = parse_as<protocol::StepWords>(session.receive().value_or(""));
    if (!answer) return status;
    std::fwrite(answer->output.data(), 1, answer->output.size(), stderr);
    if (answer->words.empty()) return status.value_or(0);
    status = wait_for_child(start_child(answer->words[0], answer->words));
    session.send(stored_text(status == 0));
  }
}

}  // namespace

std::string build_tool_name(const Strings& words) {
  const std::string name = program_named_by(words);
  return name == "ninja" || name == "ninja-build" ? "ninja" : name == "make" || name == "gmake" ? "make" : "";
}

const Ancestor* build_tool_among(const std::vector<Ancestor>& ancestors, const Strings& command) {
  const Ancestor* tool = nullptr;
  for (const Ancestor& ancestor : ancestors) {
    if (!build_tool_name(ancestor.words).empty()) {
      tool = &ancestor;
    } else if (!only_starts_programs(ancestor.words) &&
               (tool != nullptr || !is_harmless_launcher(ancestor.words, command))) {
      return program_named_by(ancestor.words) == "cmake" ? nullptr : tool;  // that has make run its tests
    }
  }
  return tool;
}

int stand_in_front(const Strings& arguments) {
  const Strings as_given(arguments.begin() + 1, arguments.end());
  Strings words = as_given;
  words.at(0) = arguments[0];
  if (!variable("OPSBUILD_KNOWN_COMPILE").empty()) become_program(arguments[0], as_given);
  setenv("OPSBUILD_KNOWN_COMPILE", "1", 1);
  const std::vector<Ancestor> ancestors = own_ancestors();
  const std::string compiler = compiler_in(Invocation::of_command(words).without(Role::launcher).words());
  if (!compiler.empty() && current_package().name.empty() && is_part_of_a_job(ancestors))
    note_event(variable("OPSBUILD_RUN"), {protocol::Happening::other_compiler, compiler});
  std::optional<int> status;
  if (const Ancestor* tool = build_tool_among(ancestors, words); tool != nullptr && !is_a_question_of_make(ancestors)) {
    std::error_code unreadable;
    const fs::path folder = fs::read_symlink(fmt::format("/proc/{}/cwd", tool->process), unreadable);
    if (!unreadable) status = pass_to_session({words, tool->words, folder, tool->process});
  }
  if (!status) become_program(arguments[0], as_given);
  return pass_on_status(*status);
}

}  // namespace opsbuild
