// Runs attempts against one deadline. All that they write goes to a scratch folder, and is never published.
#pragma once

#include "experiment/attempt.hpp"
#include "support/clock.hpp"
#include "support/runner.hpp"

namespace opsbuild {

struct Trial {
  bool passed = false;
  bool is_cut_short = false;  // time ran out, or the attempt could not be set up
  Stage stage = Stage::compile;
  std::string output = {};
  double seconds = 0;
  fs::path library = {};  // the one that it has tried to load
};

// What stays the same when the same error happens again, with other temporary files.
std::string error_signature(const std::string& error_line);
std::string error_signature(Stage stage, const std::string& output);

class Lab {
 public:
  Lab(const FailedWork& work, Runner& runner, Deadline deadline);

  // Repeats the failed step, and those before it that the attempt has changed. `what` is for the progress line.
  Trial run(const Attempt& attempt, const std::string& what);

 private:
  // False if the command has failed.
  bool run_command(const Invocation& step, const Attempt& attempt, const std::string& output, Trial& trial) const;
  bool use_edited_copies(Attempt& attempt, const fs::path& copy) const;

  const FailedWork& work_;
  Runner& runner_;
  Deadline deadline_;
  ScratchFolder scratch_;
  int count_ = 0;
};

}  // namespace opsbuild
