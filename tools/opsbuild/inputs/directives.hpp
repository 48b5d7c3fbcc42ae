// The names of other files in a source's text, in an assembler's input, and in a linker's files.
//
// This is no preprocessor. It also finds the names in comments and in branches that are not taken, and a compiler's
// list of the files that it read then sorts those out.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opsbuild {

struct Include {
  std::string name;
  bool is_quoted = false;
  bool is_next = false;
  bool is_optional = false;  // it stands in __has_include, or in a macro that wraps that

  bool operator==(const Include&) const = default;
};

struct Directives {
  std::vector<Include> includes;
  std::vector<Include> macro_values;  // macros that could be a header's name, as in `#define CONFIG "config.h"`
  bool tests_macro_as_name = false;   // `__has_include(CONFIG)`
  bool uses_macro_as_name = false;    // that, or `#include CONFIG`
  bool may_test_for_headers = false;
  bool may_include_in_assembly = false;
  bool may_read_clock = false;  // it has the name of a macro such as __TIME__
};

// Calls `take` with each directive's first word, as "define", and the rest of it on one line.
void for_each_directive(std::string_view text, const std::function<void(std::string_view, std::string_view)>& take);

Directives parse_directives(std::string_view text);

// `"name"` or `<name>` at the start of the text.
std::optional<Include> parse_header_name(std::string_view text);

// The files that `.incbin` and `.include` name, in assembly or in the string literals of preprocessed C++.
Strings parse_assembler_includes(std::string_view text);

// The files that a linker lists for --dependency-file or --trace. Linkers escape names differently, so a name may be
// given in several readings, of which the caller keeps those that exist.
Strings parse_linker_inputs(std::string_view text);

// A thin archive holds only the paths of its members, relative to itself. Empty for any other file.
Strings parse_thin_archive(std::string_view bytes);

}  // namespace opsbuild
