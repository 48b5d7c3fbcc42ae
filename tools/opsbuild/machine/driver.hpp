// Asks the NVIDIA driver for its version and GPUs. That happens in a child, because a sick driver hangs or crashes.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// No driver at all is not a problem. One that does not work is, and then no GPU is listed.
Driver probe_driver();

// The child.
int print_driver();

}  // namespace opsbuild
