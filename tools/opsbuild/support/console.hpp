// Everything that is not data goes to stderr through here.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "support/error.hpp"

namespace opsbuild {

enum class Colour { red = 31, green = 32, yellow = 33, cyan = 36 };

// A terminal, with NO_COLOR unset.
bool takes_colour(std::FILE* stream);
std::string paint(std::string_view text, Colour colour);

bool is_terminal(std::FILE* stream);

// From now on, progress and remarks are left out.
void be_quiet();
// From now on, errors and compilers' warnings are also printed as annotations if this is GitHub Actions.
void annotate_for_ci(bool is_wanted = true);

// One line that is rewritten in place on a terminal; plain lines in a log.
void print_progress(std::string_view line);
// The same, but left out of a log.
void show_status(std::string_view line);
void end_progress();

// A note that --quiet leaves out.
void print_remark(std::string_view line);
void print_note(std::string_view line);
void print_warning(const Problem& problem);
void print_error(const Problem& problem);
// The same in two parts, for an error whose fix takes time to find. `problem.cause` is `start`, or that
// and more lines.
void begin_error(const std::string& start);
void end_error(const Problem& problem);
void print_compiler_warning(const std::string& text);

// To stdout. Throws if it cannot be written, so that a full disk is not an empty report with status 0.
void print_data(std::string_view text);

}  // namespace opsbuild
