// The GPU architectures of a file whose project has fixed its own. Pure: it reads only its arguments.
#pragma once

#include "model/gpu_code.hpp"
#include "model/machine.hpp"
#include "model/targets.hpp"

namespace opsbuild {

// For a group that lists its architectures. Each target gets the one of them that it would run, and a target that would
// run none gets nothing. If that leaves none, the lowest is taken, since the op's other files need the group's symbols.
Archs archs_of_group(const Archs& own, const Archs& targets, const Machine& machine);

// An nvcc command of a setup.py or of a JIT call, less the architectures that this nvcc lacks; `warnings` gets those.
//
// With --arch it also keeps only those that the named GPUs would run. It then gains a named one that none serves, and
// any suffix or PTX that was typed, unless all its own have a suffix. One that is left with none gets the targets.
Invocation with_usable_archs(const Invocation& nvcc, const GpuTargets& targets, const Machine& machine,
                             std::vector<Problem>& warnings);

}  // namespace opsbuild
