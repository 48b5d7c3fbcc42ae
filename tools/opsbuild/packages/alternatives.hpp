// Tells from their paths which of a package's libraries stand in for each other.
#pragma once

#include <string>
#include <string_view>

namespace opsbuild {

// The same for builds of one library that differ in a version or a device: "libcore6.so" and "libcore7.so",
// "torch-2.9/libx.so" and "torch-2.10/libx.so", or "libx_cpu.so" and "libx_cuda128.so".
std::string family_of_library(std::string_view path);

}  // namespace opsbuild
