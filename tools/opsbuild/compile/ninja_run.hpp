// Writes a graph of commands as a ninja file, runs it, and tells what each command printed.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace opsbuild {

enum class StepKind { compile, link };

// Outputs and inputs are names that we made, with no character that ninja reads specially.
struct Step {
  std::string output;
  Strings inputs;
  Command command;
  std::string subject;  // what is compiled or linked, for the progress line
  StepKind kind = StepKind::compile;
  Strings lead = {};  // words before the command that are not shown
};

struct StepResult {
  bool ok = false;
  std::string output;
  double seconds = 0;
};

// Counts the steps of all the runs of ninja in one build.
struct Progress {
  size_t finished = 0;
  size_t later = 0;  // steps that are known to follow this run
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

// `folder` is where ninja runs.
std::string ninja_file(const std::vector<Step>& steps, const fs::path& folder);

// Goes on past failures, and calls `on_result` for each step that ran. Returns how ninja ended and its own last words.
std::string run_ninja(const fs::path& ninja, const std::vector<Step>& steps, const fs::path& folder, int jobs,
                      Progress& progress, const std::function<void(const Step&, const StepResult&)>& on_result);

}  // namespace opsbuild
