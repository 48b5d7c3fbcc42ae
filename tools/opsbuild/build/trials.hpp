// Loads libraries and runs checks in the target, each in a child process of its own, so a crash is only a result.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/load.hpp"
#include "machine/machine.hpp"
#include "prefix/prefix.hpp"
#include "support/process.hpp"

namespace opsbuild {

// One of three: a library to load, several to load one after the other, or a check to run.
struct Trial {
  fs::path library = {};
  std::string module = {};  // import it under this name, rather than only open it
  Strings preloads = {};    // libraries to open first, globally
  bool runs_exit_handlers = false;

  std::vector<Trial> together = {};
  size_t settled = 0;  // that many of them come first, and are not watched for the kernels that they replace

  fs::path check = {};
  Strings prefixes = {};                 // where the check's `opsbuild.load` looks first
  std::optional<std::string> gpus = {};  // its CUDA_VISIBLE_DEVICES, unless it may use them all
};

struct TrialResult {
  bool ok = false;
  std::string output;  // its last line says how the child ended
  Strings operators;
  Strings namespaces;
  Strings changes;  // what else loading it has changed in the process, such as "the working folder"
  Strings gpus;     // those that torch could use during a check, as "sm_90"
};

class Trials {
 public:
  // Starts to import torch at once, so that this overlaps with compiling. `scratch` is a folder to work in.
  Trials(const Machine& machine, const fs::path& scratch);

  // Throws if torch itself does not load.
  std::vector<TrialResult> run(const std::vector<Trial>& trials);

  // After `run`: the files that a process has mapped once it has loaded torch.
  const Paths& loaded() const { return loaded_; }

  // After `run`, for a library that did not load.
  Problem explain(const Trial& trial, const TrialResult& result, Origin origin) const;

 private:
  std::vector<TrialResult> run_in_python(const std::vector<Trial>& trials);
  std::vector<TrialResult> run_in_libtorch(const std::vector<Trial>& trials);

  const Machine& machine_;
  fs::path scratch_;
  std::optional<Process> python_;
  Paths loaded_;
};

// The load test of a record in `prefixes[0]`. Each op that it preloads comes from the first prefix that has it.
Trial load_trial(const Record& record, const std::vector<Prefix>& prefixes, const Machine& machine);

// A check gets the GPUs that torch can use if the build has code for them, and else runs on the CPU alone.
Trial check_trial(const Record& record, const fs::path& script, const std::vector<Prefix>& prefixes,
                  const Machine& machine);

// For a check that did not pass.
bool failed_for_want_of_a_gpu(const Trial& trial, const TrialResult& result, const Record& record);
Problem explain_check(const Trial& trial, const TrialResult& result);

// The child behind --torch: opens torch's libraries and, after a "--", the others. The last is the one on trial.
int print_libtorch_trial(const Strings& libraries);

}  // namespace opsbuild
