// How much memory compilers may take, and what to expect of one that has never been measured. Pure: it reads only its
// arguments.
#pragma once

#include "invocation/invocation.hpp"
#include "model/machine.hpp"

namespace opsbuild {

// What is left for all compilers together.
uint64_t memory_for_compilers(const Resources& resources);

// How many may run at once if they are all small. `asked` is 0 to follow the machine.
int most_jobs(const Resources& resources, int asked);

// For the first files of a build, until one of their kind has been measured.
uint64_t first_guess_bytes(bool may_include_aten);

// With --threads, nvcc runs a compiler for each architecture at once.
int compilers_at_once(const Invocation& command, int cores);

}  // namespace opsbuild
