// The GPU architectures of a file whose project has fixed its own. Pure: it reads only its arguments.
#pragma once

#include "model/machine.hpp"
#include "model/targets.hpp"

namespace opsbuild {

// For a group that lists its architectures. Each target gets the one of them that it would run, and a target that would
// run none gets nothing. If that leaves none, the lowest is taken, since the op's other files need the group's symbols.
Archs archs_of_group(const Archs& own, const Archs& targets, const Machine& machine);

// Those that nvcc's flags ask for.
Archs archs_in_flags(const Strings& nvcc_flags);

struct AdaptedFlags {
  Strings flags;
  Strings unknown_archs;  // those that were left out because nvcc does not have them, as "7.0"
};

// nvcc's flags, less the architectures that this nvcc lacks. With --arch they also keep only those that the named GPUs
// would run, and gain a named one that none serves, unless all are `a` or `f` architectures. Flags that are left with
// no architecture get the targets.
AdaptedFlags with_usable_archs(const Strings& nvcc_flags, const GpuTargets& targets, const Machine& machine);

}  // namespace opsbuild
