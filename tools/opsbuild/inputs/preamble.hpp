// A file's preamble is the system headers that it includes, by itself or through headers of its own, before any code of
// its own. It is read from what `g++ -E -dI -dD` prints.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opsbuild {

// The preamble up to the end of one of its headers.
struct PreambleCut {
  std::string includes;     // its #include lines
  std::string code_hash;    // of the code and the macros that they give
  std::string last_header;  // the file that the last of those lines names
  Strings files;            // all that they read, as the compiler names them
  size_t size_bytes = 0;    // of that expansion
  // The line of the last #include, if the source itself has them all and no header of its own comes between; else 0.
  size_t last_line = 0;
};

struct Preprocessed {
  std::vector<PreambleCut> cuts;  // after each header that adds much code, the smallest first
  std::string code_hash;          // of the whole file, without line markers, #include lines and macros
};

// `is_system` is asked about the name of a file that the source or one of its own headers includes.
Preprocessed read_preprocessed(std::string_view text, const std::function<bool(const std::string&)>& is_system);

}  // namespace opsbuild
