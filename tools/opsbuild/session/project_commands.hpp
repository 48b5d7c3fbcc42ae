// Turns the commands that a setup.py or another tool was about to run into Commands.
//
// Each compile keeps its compiler, its words and its folder, and so means what it would have. The only changes are
// the repairs that docs/run.md lists, and each of those is named in `warnings` or `notes`.
#pragma once

#include "model/commands.hpp"
#include "model/machine.hpp"
#include "model/targets.hpp"
#include "session/protocol.hpp"
#include "session/session.hpp"

namespace opsbuild {

// Who has written the commands. A build tool, such as make, hands them over one at a time.
enum class Author { setup_py, run_time_compiler, build_tool };

// One command that compiles one file, or that links an extension's GPU code.
struct ProjectStep {
  Invocation command;  // with no launcher, input or output
  std::string source;  // as the command names it; empty for a device link
  Language language = Language::cxx;
  fs::path output;
  Strings launcher = {};
};

// Whether the command can reach torch's headers.
bool names_torchs_headers(const Invocation& command, const fs::path& folder);

// Throws an Error whose cause says why the command must run as it is.
ProjectStep read_step(const protocol::ProjectCommand& given, const Machine& machine, const fs::path& cuda_home);

// The compiler then writes each folder's name in place of its path, in __FILE__ and in debug information. A folder is
// left out if the command has a name of its own for it, or if the compiler cannot be given its path.
Invocation with_fixed_names(const Invocation& command, const fs::path& folder, const Movable& names);

class ProjectReader {
 public:
  // The project lies in the current folder.
  ProjectReader(const protocol::CompileExtensions& request, const Machine& machine, const Targets& targets,
                fs::path cuda_home, const SessionSetup& setup, Author author);

  // `outputs` gets the name in the work folder of what each of the extension's commands makes.
  Commands read(const protocol::Extension& extension, Strings& outputs);

  // The step's command with the repairs that need no trial.
  Invocation repaired(const ProjectStep& step, const fs::path& folder);

  PlainPaths links;
  std::vector<Problem> warnings;
  Strings notes;

 private:
  Compile compile_for(const ProjectStep& step, const fs::path& folder, const std::string& owner);
  Movable movable_for(const Invocation& command, const fs::path& folder) const;

  const protocol::CompileExtensions& request_;
  const Machine& machine_;
  const Targets& targets_;
  fs::path cuda_home_;
  Strings launcher_;
  bool mends_string_abi_;
  Author author_;
  fs::path root_;  // holds the project and all its sources, unless that would be most of the machine
  Strings scope_;  // what decides an object besides its command
};

}  // namespace opsbuild
