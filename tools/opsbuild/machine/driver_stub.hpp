// A stand-in for libcuda.so.1, with which code that calls the driver API links and loads where there is no driver.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

inline constexpr const char* kDriverLibrary = "libcuda.so.1";

// The toolkit's own stub. NVIDIA's wheels have none, so then one is compiled from the names in cuda.h, and kept in
// `build_dir`. Empty if there is no toolkit. The file is named libcuda.so.
fs::path driver_stub(const Machine& machine, const fs::path& build_dir);

// Compiles one from `header`, the text of a cuda.h, into `file` in a scratch folder. Returns whether that has worked.
bool compile_driver_stub(const std::string& header, const Compiler& compiler, const fs::path& file);

}  // namespace opsbuild
