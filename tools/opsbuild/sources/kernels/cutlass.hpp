// A kernel-builder project names the release of CUTLASS that it is written for. Its kernels are made from CUTLASS's
// templates, so another release gives other kernels, even where it compiles.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// Why the machine's CUTLASS will not do, if `releases` has any and it is none of them. They are written as "3.9".
std::optional<Problem> cutlass_obstacle(const Strings& releases, const Machine& machine);

}  // namespace opsbuild
