// Shows the chosen CUDA toolkit to other build systems in the layout of NVIDIA's installer, which they all expect.
//
// NVIDIA's wheels have only versioned library names and no driver stub, and spread their headers over several folders.
// conda and Debian mix the toolkit with other programs, so its bin/ cannot be put first on PATH. Any toolkit may
// lack a library that torch's wheels have, such as cuDNN.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// The toolkit's own folder if it is laid out so, and lacks nothing. Otherwise a folder of links in `build_dir`, with
// bin/, include/, lib64/ and lib64/stubs/, whose name stays the same for as long as the toolkit does.
fs::path toolkit_view(const Machine& machine, const fs::path& build_dir);

}  // namespace opsbuild
