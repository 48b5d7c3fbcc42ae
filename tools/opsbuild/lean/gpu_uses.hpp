// Tells which of the host's functions have an effect on the code that nvcc makes for a GPU.
//
// A function has one if it is compiled for the GPU too. It also has one if it can lead to a kernel or to a variable of
// the GPU's, because the host's code decides which of those, and which instances of their templates, are made.
#pragma once

#include "lean/facts.hpp"

namespace opsbuild {

// For each declaration, whether it is sure to have no such effect.
std::vector<bool> find_host_only(const ReadFile& file);

// The library's variables for the GPU, and those of its functions that are no templates and lead to its kernels or to
// such variables. nvcc makes GPU code for them though nothing calls them, as when the call is in the host's text alone.
std::vector<size_t> find_makers_of_gpu_code(const ReadFile& file);

}  // namespace opsbuild
