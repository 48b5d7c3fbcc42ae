// Where CUDA toolkits lie: NVIDIA's wheels, conda, PATH, /usr/local, /opt, Debian's package and the HPC SDK.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// Each nvcc once, the target environment's own first.
Paths installed_nvccs(const Python& python);

// Asks `nvcc` for its version and its folders; compiles nothing. Wrapper scripts and links are seen through.
Toolkit describe_toolkit(const fs::path& nvcc, const Platform& platform, const Compiler& compiler,
                         const fs::path& scratch);

// Those of torch's major version, best first: its own minor, then older ones, which ask nothing of torch's cudart
// that it lacks, then newer ones.
std::vector<Toolkit> rank_toolkits(std::vector<Toolkit> toolkits, const std::string& torch_cuda);

}  // namespace opsbuild
