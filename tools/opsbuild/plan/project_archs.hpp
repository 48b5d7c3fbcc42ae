// The GPU architectures of a file whose project has fixed its own. Pure: it reads only its arguments.
#pragma once

#include "model/gpu_code.hpp"
#include "model/machine.hpp"
#include "model/op.hpp"
#include "model/targets.hpp"

namespace opsbuild {

// For a group that lists its architectures. Each target gets the one of them that it would run, and a target that would
// run none gets nothing. A record cannot name 8.0 without the later 8.x, as it can with 10.0a, so those get theirs too.
Archs archs_of_group(const Archs& own, const Archs& targets, const Machine& machine);

// For a group of which that leaves nothing, since the op's other files still need its symbols.
Arch lowest_arch_of_group(const Archs& own, const Machine& machine);

// All that the op's CUDA sources are written for. Empty unless each of them is only in groups that list theirs.
Archs archs_of_all_groups(const Settings& settings);

// An nvcc command of a setup.py or of a JIT call, less the architectures that this nvcc lacks; `warnings` gets those.
//
// With --arch it also keeps only those that the named GPUs would run. It then gains a named one that none serves, and
// any suffix or PTX that was typed, unless all its own have a suffix. One that is left with none gets the targets.
Invocation with_usable_archs(const Invocation& nvcc, const GpuTargets& targets, const Machine& machine,
                             std::vector<Problem>& warnings);

}  // namespace opsbuild
