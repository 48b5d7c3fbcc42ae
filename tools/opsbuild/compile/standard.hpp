// Many projects fix a C++ standard that a later torch's headers refuse. It is raised, but only for a file that does not
// compile with it, since the standard can change what code means. A file whose own `lerp` then clashes with that of
// C++20 gets the <math.h> that it was written for.
#pragma once

#include "model/commands.hpp"
#include "model/machine.hpp"

namespace opsbuild {

struct StandardRepairs {
  bool is_raised = false;
  bool hides_lerp = false;
};

bool has_standard_to_raise(const Compile& compile, const Torch& torch);

// Whether torch's headers stop the preprocessor. A whole compile would take many seconds to show the same.
bool is_refused_by_torch(const Compile& compile, const Torch& torch, const fs::path& work);

// `output` is that of the failed compile.
bool has_lerp_to_hide(const Compile& compile, const std::string& output);

void repair_standard(Compile& compile, StandardRepairs repairs, const Torch& torch);

// `compile` is as it was before.
Problem raised_standard_warning(const Compile& compile, const Torch& torch);
Problem hidden_lerp_warning();

// A dry run compiles nothing, and its commands must work. So it raises the standard of each file that reads one of
// torch's headers. Returns the warnings.
std::vector<Problem> raise_doubtful_standards(std::vector<Compile>& compiles, const Machine& machine,
                                              const fs::path& work);

}  // namespace opsbuild
