// Hides the real header of this name. The emulator runs no CPU kernel, so it need not compile each of them three times.
#pragma once

#include "kernels/common/error.hpp"

template <typename Work>
void opsbuild::run(const Work& /*work*/, Threads /*threads*/) {
  fail("a CPU kernel was called under the emulator of the CUDA kernels");
}
