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

// One line that is rewritten in place on a terminal; plain lines in a log.
void print_progress(std::string_view line);
void end_progress();

void print_note(std::string_view line);
void print_warning(const Problem& problem);
void print_error(const Problem& problem);

// To stdout. Throws if it cannot be written, so that a full disk is not an empty report with status 0.
void print_data(std::string_view text);

}  // namespace opsbuild
