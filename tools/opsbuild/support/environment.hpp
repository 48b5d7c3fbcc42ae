// Environment variables as people set them. Docker env files and CI forms keep quotes and blanks in the value.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opsbuild {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Without the blanks, and the one pair of quotes, around the whole.
std::string clean_value(std::string_view value);

// The cleaned value; empty when the variable is unset.
std::string variable(const char* name);

// The value split into words as the shell would. Throws on an open quote.
Strings variable_words(const char* name);

// The entries of a colon-separated list, each through `user_path`.
Paths variable_paths(const char* name);

// Absolute, with `~` and `~user` expanded and no trailing slash. Links are kept: a venv's python is one.
fs::path user_path(std::string_view text);

// A name with a slash is a path; any other is looked up on PATH. Empty when there is no such program.
fs::path find_program(const std::string& name);
bool is_program(const fs::path& file);

// How long any one probe may take: OPSBUILD_PROBE_TIMEOUT, else 60.
double probe_timeout_s();

}  // namespace opsbuild
