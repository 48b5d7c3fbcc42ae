// Stands in front of each compiler that a command of `run` starts, whatever its path, so that CMake, meson and make get
// what a setup.py gets. tools/front/front.cpp hands the compiler's process over to `opsbuild __front`.
//
// Only a step of a build is passed on to the session: a command that make or ninja has started, by itself or through
// shells and launchers. Anything else, such as a configure test, runs at once as it is.
#pragma once

#include "session/protocol.hpp"

namespace opsbuild {

namespace protocol {

// The answer is `StepWords`, or a problem if the step is to run as it is.
struct BuildStep {
  Strings words;
  Strings tool;              // the command line of the outermost make or ninja
  std::string build_folder;  // where that runs
  int tool_process = 0;
};
OPSBUILD_MESSAGE(BuildStep, words, tool, build_folder, tool_process)

// The front runs the words itself, with its own streams and make's jobserver, and sends back whether they have
// succeeded. That goes on until there are none. It ends as the last did.
struct StepWords {
  Strings words = {};
  std::string output = {};  // for its stderr
};
OPSBUILD_MESSAGE(StepWords, words, output)

}  // namespace protocol

struct Ancestor {
  pid_t process = 0;
  Strings words;
};

// The make or ninja for which this command is a step, or null. `ancestors` begin with the parent. Pure.
const Ancestor* build_tool_among(const std::vector<Ancestor>& ancestors, const Strings& command);

// "ninja" or "make"; empty for any other command.
std::string build_tool_name(const Strings& words);

// `arguments` are the compiler's path, and then its whole command line.
int stand_in_front(const Strings& arguments);

}  // namespace opsbuild
