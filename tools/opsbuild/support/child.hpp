// For a process that stands in for another program, and so shares its streams, its signals and its ending.
#pragma once

#include <unistd.h>

#include "support/text.hpp"

namespace opsbuild {

// A `path` with no "/" is sought on PATH. `words` begin with the program's own name.
[[noreturn]] void become_program(const std::string& path, Strings words);

// The same in a new process, with those for its standard output and standard error.
pid_t start_child(const std::string& path, const Strings& words, int output = STDOUT_FILENO,
                  int errors = STDERR_FILENO);

// Returns the status as `waitpid` gives it.
int wait_for_child(pid_t child);

// Dies of the same signal, or returns the same exit status.
int pass_on_status(int status);

}  // namespace opsbuild
