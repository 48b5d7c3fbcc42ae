// Describes a compile or a link that has failed, with what its wording suggests. The result goes to `investigate`, or
// to `untried_problem` if no experiments are wanted.
#pragma once

#include "model/failed_work.hpp"
#include "model/machine.hpp"

namespace opsbuild {

struct FailedStep {
  Stage stage;
  Strings argv;  // argv[0] is the tool's path
  std::string output;
  fs::path folder;  // where it ran
  Project project;
  int jobs = 1;                        // how many ran at once
  std::vector<Strings> compiles = {};  // for a link: the commands that have made its objects, if they are known
};

// The caller may add the links that the commands use, and the step's time.
FailedWork describe_step(const FailedStep& step, const Machine& machine);

}  // namespace opsbuild
