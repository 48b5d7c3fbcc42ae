// Puts the lean pass between a host compiler's preprocessor and the rest of it, with no change to the command.
//
// tools/front/front.cpp hands over each start of GCC, Clang or cudafe++ in a step that has these variables. So the
// pass also works below a launcher, and below nvcc as compile/lean_nvcc.hpp describes.
#pragma once

#include "compile/experience.hpp"
#include "model/machine.hpp"
#include "support/process.hpp"

namespace opsbuild {

// Empty if the compile has nothing to gain. `work` is a folder that lasts as long as the step.
Environment lean_variables(const Compile& compile, const Experience& experience, const Torch& torch,
                           const fs::path& work);

// The step leaves this file if it has had to compile twice, because a body that it had left out was needed.
fs::path wrong_guess_file(const Compile& compile, const fs::path& work);

// `opsbuild __lean PATH WORDS...`, where the words are the compiler's own command line.
int stand_in_for_compiler(const Strings& arguments);

}  // namespace opsbuild
