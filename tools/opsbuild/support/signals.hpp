// Ctrl-C, SIGTERM and SIGHUP become an exception, so that destructors clean up and no child outlives us.
#pragma once

namespace opsbuild {

// Not a std::exception: nothing that turns a failed probe into a line of the report may catch it.
struct Interrupted {};

// Call first in main. It also undoes an inherited "ignore SIGCHLD", under which no exit status can be read.
void install_signal_handling();

void throw_if_interrupted();

// Kills whatever still descends from this process, then dies of the signal that interrupted it.
[[noreturn]] void exit_interrupted();

}  // namespace opsbuild
