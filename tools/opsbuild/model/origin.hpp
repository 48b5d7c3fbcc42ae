// Where some code and its flags are defined. That decides what its user can change, and so how a fix is worded.
#pragma once

#include <string>
#include <vector>

#include "support/files.hpp"

namespace opsbuild {

// When a change to CXXFLAGS, CPATH or the like makes a build stale. Such variables are often set for one command only.
enum class VariableRule {
  ignored,   // the op is judged on machines whose environment has nothing to do with the build's
  when_set,  // a variable that is unset now does not count
  always,    // the user is asking what a build would do here
};

enum class DefinedBy {
  manifest,      // the user acts through the manifest's keys
  project_file,  // another tool's description of a project; the user acts on the sources, or through variables
  package,       // an installed package, whose code is taken as it is; the user acts through variables and versions
  setup_py,      // most often somebody else's; the user acts through variables, or else edits it
  jit_call,      // a call of torch's `load` or `load_inline`; the same, with the call's arguments
};

struct Origin {
  DefinedBy defined_by = DefinedBy::manifest;
  fs::path file = {};                  // messages name this as the place of the flags
  std::string recorded_manifest = {};  // records keep this path; empty if the op can be found again without one
  VariableRule variables = VariableRule::ignored;
  // For `DefinedBy::package`.
  std::string package = {};
  std::string package_version = {};

  // The user writes this code, so its warnings are shown and its faults are the user's to mend.
  bool is_users_own() const { return defined_by == DefinedBy::manifest || defined_by == DefinedBy::project_file; }
};

// A list of flags in a manifest or a package's builder, as they stand in the commands.
struct DeclaredFlags {
  std::string key;  // as "defines"
  Strings flags;
};

// What the hints know of the code that has failed. A setup.py or a JIT call sets only the first two.
struct Project {
  Origin origin = {};
  fs::path root = {};  // the folder of its own sources and headers
  // The flags that it has asked for, as opposed to opsbuild's. Without any list, all the command's flags are its own.
  std::vector<DeclaredFlags> declared_flags = {};
  bool has_stable_abi = false;
  bool is_built_without_cuda = false;
  bool has_cuda_table = false;
  bool takes_cpu_level = false;  // --cpu decides which instructions it is compiled for
};

inline Origin setup_py_origin(const fs::path& project_folder) {
  return {.defined_by = DefinedBy::setup_py, .file = project_folder / "setup.py"};
}

inline Origin jit_call_origin() {
  return {.defined_by = DefinedBy::jit_call};
}

}  // namespace opsbuild
