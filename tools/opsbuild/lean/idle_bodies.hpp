// Picks the inline functions of the library whose bodies can go, although kept code may find their declarations.
//
// No lookup and no choice of an overload depends on such a body. It matters only if the compiler makes code of it, and
// then the tripwire in its place fails the compile. So the choice may be a guess, and a wrong one costs only time.
#pragma once

#include <string>

#include "lean/closure.hpp"

namespace opsbuild {

// Which functions keep their bodies.
enum class Bodies : uint8_t {
  all,
  expected,             // those that the file can be expected to run
  expected_beside_gpu,  // those, and all that a GPU's text keeps; the text is a CUDA file's for the host
  for_gpu,              // the text is for a GPU's compiler, which makes no code of the host's functions
};

// No assembler knows this directive, and each names it in its error.
inline constexpr std::string_view kTripwire = ".opsbuild_idle_body";

// For each declaration, whether its body can go. `closure` is new, and comes to hold what is expected to run.
std::vector<bool> find_idle_bodies(const ReadFile& file, Bodies bodies, Closure& closure);

// The body to put in place of the function's own.
std::string tripwire_for(const Declaration& function, const Syntax& code, Bodies bodies);

}  // namespace opsbuild
