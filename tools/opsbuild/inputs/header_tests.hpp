// Whether the headers that `__has_include` asks about can be told without running the preprocessor.
//
// A compiler lists the files that it read, but not those that it only asked about. Their names are taken from the text,
// which fails where macros put a name together.
#pragma once

#include <string>

#include "support/text.hpp"

namespace opsbuild {

// `texts` are those of the op's own files in one compile, and `defines` the values of its -D flags. Returns the first
// test whose header has no known name, as `__has_include(NAME(x))`; empty if there is none.
std::string test_of_unknown_header(const Strings& texts, const Strings& defines);

}  // namespace opsbuild
