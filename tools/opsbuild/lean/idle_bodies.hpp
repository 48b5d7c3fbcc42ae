// Picks the inline functions of the library whose bodies can go, although kept code may find their declarations.
//
// No lookup and no choice of an overload depends on such a body. It matters only if the compiler makes code of it, and
// then the tripwire in its place fails the compile. So the choice may be a guess, and a wrong one costs only time.
#pragma once

#include <string>

#include "lean/facts.hpp"

namespace opsbuild {

// Which functions keep their bodies.
enum class Bodies : uint8_t {
  all,
  expected,  // those that the file can be expected to run
  for_gpu,   // the text is for a GPU's compiler, which makes no code of the host's functions
};

// No assembler knows this directive, and each names it in its error.
inline constexpr std::string_view kTripwire = ".opsbuild_idle_body";

// For each declaration, whether its body can go.
std::vector<bool> find_idle_bodies(const ReadFile& file, Bodies bodies);

// The body to put in place of the function's own.
std::string tripwire_for(const Declaration& function, const Syntax& code, Bodies bodies);

}  // namespace opsbuild
