// The lean steps below nvcc, which starts these programs for one CUDA file:
//
//   the host's preprocessor, for the host    NAME.cpp4.ii
//   cudafe++, on that text                   NAME.cudafe1.cpp, the host's code with a stub in place of each kernel
//   the host's preprocessor, for each GPU    NAME.cpp1.ii, from which cicc and ptxas make the GPU's code
//   the host's compiler                      the object, from NAME.cudafe1.cpp and the GPU's code
//
// A wrong guess of the host's bodies shows only in the last, when the GPU's code may have taken minutes. So the first
// two are written down as they run, and the last repeats just those.
#pragma once

#include "compile/lean_call.hpp"

namespace opsbuild {

// The status as `waitpid` gives it. Empty if the program should run as it was called.
std::optional<int> run_below_nvcc(const LeanCall& call);

}  // namespace opsbuild
