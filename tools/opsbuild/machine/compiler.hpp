// Chooses the host compiler by compiling and linking with it.
#pragma once

#include "machine/proofs.hpp"
#include "model/machine.hpp"
#include "support/process.hpp"

namespace opsbuild {

// The variables that add folders to a C++ compiler's search.
inline constexpr const char* kFolderVariables[] = {"CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"};
inline constexpr const char* kHeaderVariables[] = {"CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"};

// CXX if it is set, else the first of `installed_compilers` that works. `scratch` is a folder to work in.
Compiler probe_compiler(const Platform& platform, const fs::path& scratch, const ProofFolder& proofs);

Variables read_variables();

// The usual names, then conda's, then versioned ones from the newest down.
Paths installed_compilers(const Python& python);

// The value of each variable that the compilers themselves read, or that chooses one.
Strings toolchain_variables();
// Without those that only a link reads.
Strings compile_variables();

// A compiler's command, which speaks English and keeps its temporary files in `work`. It runs there too, and the
// relative folders in variables then keep the meaning that they have here. In another `folder` they are left alone.
Command compiler_command(Strings argv, const fs::path& work, const fs::path& folder = {});

// The compiler with the words that follow it in CXX.
Strings compiler_argv(const Compiler& compiler);

// The CPU features that code compiled with `flags` may use.
Strings probe_cpu_features(const Compiler& compiler, const Strings& flags, const fs::path& scratch);

}  // namespace opsbuild
