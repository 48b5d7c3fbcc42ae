// One run of compile/ for commands that somebody else has written: a setup.py, make, or another tool's ninja file.
#pragma once

#include "compile/libraries.hpp"
#include "session/project_commands.hpp"
#include "session/worker.hpp"

namespace opsbuild {

class ProjectBuild {
 public:
  // Reads the commands. All arguments must outlive it.
  ProjectBuild(const protocol::CompileExtensions& request, const Machine& machine, const Targets& targets,
               const fs::path& cuda_home, Worker& worker, Author author, const CountHandler& on_count = {});

  // For a dry run, in place of `compile`.
  void note_plan();
  // Compiles all extensions in one graph, and leaves their objects in the work folder. There is a project for each.
  std::vector<Fulfilment> compile(const std::vector<Project>& projects);
  void note_repairs() const;

  const fs::path& work() const { return work_.path(); }
  ProjectReader& reader() { return reader_; }
  Workplace& place() { return place_; }

  std::vector<Commands> commands;  // for each extension
  std::vector<Strings> outputs;    // for each of its commands, the name in the work folder of what that makes
  std::vector<Problem> warnings;

 private:
  const protocol::CompileExtensions& request_;
  Worker& worker_;
  ProjectReader reader_;
  ScratchFolder work_;
  FileHashes hashes_;
  Workplace place_;
};

}  // namespace opsbuild
