// Guesses which of the library's functions a file makes code of. lean/idle_bodies.hpp says why it may be wrong.
//
// The rule that keeps declarations must allow for every overload that could be chosen, and each brings in the classes
// that it takes, with all that they use in turn. This follows the same lookups, but expects a function to be called
// only if the classes that it takes are in use for another reason, or if the project calls it by name.
#pragma once

#include "lean/closure.hpp"

namespace opsbuild {

// Each of those is reachable too, so the search for all that is reachable can go on from here.
void keep_what_should_run(const ReadFile& file, Closure& closure);

}  // namespace opsbuild
