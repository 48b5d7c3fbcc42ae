// The first probe: finds the Python and the torch to build for, without importing torch, and looks at the CPU.
#pragma once

#include <string>

#include "model/machine.hpp"

namespace opsbuild {

// How the user has named the torch. With neither, the first Python that has one is taken.
struct TorchChoice {
  std::string python;    // --python
  std::string libtorch;  // --torch
};

// What cannot be found or used is a `problem` in the result.
Platform probe_platform(const TorchChoice& choice);

// The child process behind --torch: prints which libstdc++ a plain program loads here.
int print_runtimes();

}  // namespace opsbuild
