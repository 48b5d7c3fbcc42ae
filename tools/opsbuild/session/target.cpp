#include "session/target.hpp"

#include <array>

#include "session/uv.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

// The Python that runs the program, if it is one or a script for one.
std::string python_behind(const fs::path& program) {
  if (program.filename().string().starts_with("python")) return program;
  const std::string script = try_read_stored(program, 1 << 16).value_or("");
  const auto named = search("^#! *(/usr/bin/env +)?([^ ]*python[0-9.]*t?)( |$)", first_line(script));
  if (named) return (*named)[2];
  return is_file(program.parent_path() / "../pyvenv.cfg") ? program.parent_path() / "python3" : "";
}

std::string python_option(const Strings& command) {
  for (size_t i = 1; i < command.size(); ++i) {
    if (command[i - 1] == "--python" || command[i - 1] == "-p") return command[i];
    if (command[i].starts_with("--python=")) return command[i].substr(9);
  }
  return "";
}

// uv's rules take in parent folders, conda's base environment and its own settings, so it is asked.
std::string python_of_uv(const fs::path& uv, const Strings& command) {
  const auto is_used = [&](const char* subcommand) { return has_item(command, subcommand); };
  if (std::ranges::none_of(std::array{"pip", "sync", "add", "run"}, is_used)) return "";
  Strings question = {uv, "python", "find"};
  if (is_used("--system")) question.emplace_back("--system");
  if (const std::string version = python_option(command); !version.empty()) question.push_back(version);
  const Outcome answer = run({question});
  return answer.ok() ? last_line(answer.output) : "";
}

// The Python that an installer is going to install for; empty for any other command.
std::string python_installed_for(const Strings& command) {
  if (const auto project = uv_project_of(command); project && is_folder(project->environment))
    return project->environment;
  const fs::path program = find_program(command[0]);
  const bool is_module = program.filename().string().starts_with("python") && command.size() > 2 && command[1] == "-m";
  const std::string name = is_module ? command[2] : program.filename().string();
  if (!search("^(pip[0-9.]*|uv)$", name)) return "";
  std::string named = python_option(command);
  if (has_text(named, "/") || is_folder(named)) return named;  // uv also takes a version there
  return name != "uv" || is_module ? python_behind(program) : python_of_uv(program, command);
}

}  // namespace

Platform platform_of_command(const Strings& command, const TorchChoice& choice) {
  if (!choice.python.empty()) return probe_platform(choice);
  if (const std::string python = python_installed_for(command); !python.empty()) return probe_platform({python, ""});
  for (const std::string& python :
       Strings{python_behind(find_program(command[0])), variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), "python3"}) {
    Platform platform = python.empty() ? Platform() : probe_platform({python, ""});
    if (!platform.torch.root.empty()) return platform;
  }
  return probe_platform(choice);
}

fs::path installed_into(const Strings& command, const Python& python) {
  for (size_t i = 1; i < command.size(); ++i) {
    if (command[i - 1] == "--target" || command[i - 1] == "-t") return command[i];
    if (command[i].starts_with("--target=")) return command[i].substr(command[i].find('=') + 1);
  }
  return python.site_packages;
}

bool has_find_links(const Strings& command) {
  return std::ranges::any_of(
      command, [](const std::string& word) { return word.starts_with("-f") || word.starts_with("--find-links"); });
}

}  // namespace opsbuild
