// Tells which of the host's function bodies have no effect on the code that nvcc makes for a GPU.
//
// A body has one if it is compiled for the GPU too. It also has one if it can lead to a kernel or to a variable of the
// GPU's, because the host's code decides which of those, and which instances of their templates, are made.
#pragma once

#include "lean/facts.hpp"

namespace opsbuild {

// For each declaration, whether it is sure to have no such effect.
std::vector<bool> find_host_only(const ReadFile& file);

}  // namespace opsbuild
