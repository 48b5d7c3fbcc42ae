// What finding the inputs of a compile and of a link have in common: where the steps ran, which folders are the
// system's, and the state of a path as a step saw it.
#pragma once

#include <chrono>
#include <set>

#include "invocation/paths.hpp"
#include "prefix/inputs.hpp"
#include "support/process.hpp"

namespace opsbuild {

// The inputs of one step, or of all of an op's. Paths are absolute.
struct StepInputs {
  Snapshot own;
  Snapshot system;
  Lookups lookups;
  bool reads_clock = false;
  std::string unknown_input = {};  // a test for a header whose name is not known; see header_tests.hpp

  bool may_be_kept() const { return !reads_clock && unknown_input.empty(); }

  void add(const StepInputs& other);
  void drop_repeated_lookups();
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepInputs, own, system, lookups)

enum class Owner { op, system };

struct SearchFolder {
  std::string path;
  Owner owner = Owner::op;
};

// One Observer serves all the steps of a build. The searches in compile_inputs.cpp and link_inputs.cpp ask it about
// paths and add what it answers to a StepInputs. It remembers every answer, so a header that all ops share is examined
// once, and all steps see it in one state. Call `learn_folders_of` before asking who owns a folder or a file.
class Observer {
 public:
  using FileId = std::pair<uint64_t, uint64_t>;  // the same through any link
  using Time = std::chrono::system_clock::time_point;

  // `start` is no later than the first use of `hashes`.
  Observer(const PlainPaths& links, const Machine& machine, fs::path work, FileHashes& hashes, Time start);

  // Processes that each compile one file then ask a compiler each question only once, and keep its answers there.
  void share_answers_in(fs::path folder) { shared_answers_ = std::move(folder); }

  const Machine& machine() const { return machine_; }
  const fs::path& work() const { return work_; }
  FileHashes& hashes() { return hashes_; }

  // These take the `folder` in which a step runs, which is empty for the work folder.
  const fs::path& folder_or_work(const fs::path& folder) const { return folder.empty() ? work_ : folder; }
  // How the step names a file in the work folder.
  std::string output_path(const std::string& name, const fs::path& folder) const {
    return folder.empty() ? name : (work_ / name).native();
  }
  // A path as the step names it. Empty for a file of the build's own, such as an object.
  std::string real_path(const std::string& path, const fs::path& folder = {}) const;
  // What the command prints there. Each is run once.
  const std::string& output_of(const Strings& argv, const fs::path& folder = {});

  // Empty unless it is a regular file.
  const std::optional<FileId>& id_of(const std::string& path);

  // Asks the compiler for its own folders, once, and counts them as the system's.
  void learn_folders_of(const Strings& compiler);
  Owner owner_of_folder(const std::string& folder) const;
  // For a file that no search led to.
  Owner owner_of_file(const std::string& file) const;

  // The file's hash. One that was saved while the build ran may have been read before or after, so it gets a state that
  // nothing has: the op then shows as stale, and the next build compiles it again.
  std::string state_as_read(const std::string& file);
  bool changed_during_build(const std::string& file) const;

  void add_file(const std::string& file, Owner owner, StepInputs& inputs);
  // Notes that `folder` has no `name`, by the first part of that path which is missing. One entry then stands for the
  // thousands of headers under ATen/.
  void add_absence(const SearchFolder& folder, const std::string& name, StepInputs& inputs);
  // The command's files of options, and any other file that a flag names, such as a plugin or a linker script.
  // Where a script stands in for the compiler, also those that the script names.
  void add_named_files(const Invocation& command, const fs::path& folder, StepInputs& inputs);

 private:
  std::string ask(Command command) const;
  void add_files_of_script(const fs::path& program, StepInputs& inputs);

  const PlainPaths& links_;
  const Machine& machine_;
  fs::path work_;
  FileHashes& hashes_;
  Time start_;
  fs::path shared_answers_;
  std::set<fs::path> system_include_folders_;
  std::set<fs::path> system_library_folders_;
  std::set<Strings> known_compilers_;
  std::map<std::pair<Strings, fs::path>, std::string> outputs_;
  std::unordered_map<std::string, std::optional<FileId>> ids_;
};

}  // namespace opsbuild
