// This CPU's features, and those that a compiler's flags let it use.
#pragma once

#include <string_view>

#include "model/machine.hpp"

namespace opsbuild {

Cpu probe_cpu();

// The features that the output of `c++ -dM -E` shows as enabled, as /proc/cpuinfo spells them, sorted.
Strings features_in_macros(std::string_view macros);

}  // namespace opsbuild
