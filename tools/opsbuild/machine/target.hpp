// Finds the Python and the torch to build for, without importing torch.
#pragma once

#include <string>

#include "machine/machine.hpp"

namespace opsbuild {

struct Target {
  std::string python;     // --python
  std::string torch_dir;  // --torch
};

// Fills in python, torch, deepspeed and runtimes.
void probe_target(const Target& target, Machine& machine);

// The child process behind --torch: prints which libstdc++ a plain program loads here.
int print_runtimes();

}  // namespace opsbuild
