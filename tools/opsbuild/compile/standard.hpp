// Many projects fix a C++ standard that a later torch's headers refuse. It is raised, but only for a file that does not
// compile with it, since the standard can change what code means.
#pragma once

#include "model/commands.hpp"
#include "model/machine.hpp"

namespace opsbuild {

bool has_standard_to_raise(const Compile& compile, const Torch& torch);

// Whether torch's headers stop the preprocessor. A whole compile would take many seconds to show the same.
bool is_refused_by_torch(const Compile& compile, const Torch& torch, const fs::path& work);

void raise_standard(Compile& compile, const Torch& torch);

// `compile` is as it was before.
Problem raised_standard_warning(const Compile& compile, const Torch& torch);

// For a dry run: raises it where the preprocessor shows the need, and returns the warnings.
std::vector<Problem> raise_refused_standards(std::vector<Compile>& compiles, const Machine& machine,
                                             const fs::path& work);

}  // namespace opsbuild
