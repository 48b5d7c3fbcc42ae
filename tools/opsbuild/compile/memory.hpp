// How many compilers the memory holds. Pure: it reads only its arguments.
#pragma once

#include "invocation/invocation.hpp"
#include "model/machine.hpp"

namespace opsbuild {

// The heaviest of torch's headers that a build includes. They decide how much memory a compiler takes.
enum class Headers { stable, aten };

int compilers_that_fit(const Resources& resources, Headers headers);

// How many compilers with the stable headers take as much as one with these.
int weight_of(Headers headers);

// With --threads, nvcc runs a compiler for each architecture at once.
int compilers_at_once(const Invocation& command, const Resources& resources);

}  // namespace opsbuild
