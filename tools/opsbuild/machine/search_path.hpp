// The folders in which a compiler looks for headers, and a linker for libraries. The tool itself is asked, so every way
// of naming a folder is covered: any flag, a file of options, a variable or a wrapper script.
#pragma once

#include <string_view>

#include "invocation/invocation.hpp"

namespace opsbuild {

struct IncludePath {
  Strings quoted;       // for #include "..." alone, which goes on to the next list
  Strings angled;       // for #include <...>
  Strings passed_over;  // named, but absent or the same as another folder
};

// From what the compiler prints with -v.
IncludePath parse_include_path(std::string_view verbose_output);

// The linker's own command, from what the compiler prints with -###.
Invocation parse_linker_command(std::string_view output);

}  // namespace opsbuild
