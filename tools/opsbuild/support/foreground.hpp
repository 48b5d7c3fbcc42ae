// Runs the user's own command as a shell would: with our standard streams and process group, and no time limit.
//
// Signals that are sent to us reach it, once, and it decides when to end. SIGKILL cannot be passed on, so a small
// process, the keeper, stands between us and the command. If we die, it kills the command and all below it.
#pragma once

#include <unistd.h>

#include "support/process.hpp"

namespace opsbuild {

enum class Stdout { ours, to_stderr };

struct Foreground {
  Stdout output = Stdout::ours;
  fs::path litter = {};  // a folder for the keeper to delete if we die
  // Called again and again while the command runs. All its processes descend from the keeper.
  std::function<void(pid_t keeper)> wait_a_moment = [](pid_t) { usleep(20'000); };
};

// argv[0] is a name or a path as it was typed, and is looked for on our own PATH. A script needs no `#!` line.
// What a command that ends by itself has left running stays. If we were told to stop, that is told too.
Outcome run_in_foreground(const Command& command, const Foreground& how = {});

}  // namespace opsbuild
