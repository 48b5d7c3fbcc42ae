// Takes the declarations that a file cannot reach out of its preprocessed text. docs/lean-headers.md has the rule, and
// why it keeps the meaning.
#pragma once

#include <string>

#include "lean/idle_bodies.hpp"

namespace opsbuild {

// Only a library's declarations are left out. Every line keeps its number, and every line marker stays. Text that
// cannot be read comes back whole. The time is linear in the size of the text.
std::string without_unreachable(std::string_view preprocessed, const LibraryTest& is_library, Bodies bodies);

}  // namespace opsbuild
