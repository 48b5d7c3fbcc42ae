// All escaping, in one place: for the shell, for ninja, and back from the shell's and make's syntax.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace opsbuild {

// One word that /bin/sh reads back as exactly `word`.
std::string shell_quote(std::string_view word);
std::string shell_join(const Strings& words);

// Splits as the shell does, with quotes and backslashes but no expansion. Empty if a quote is left open.
std::optional<Strings> shell_split(std::string_view text);

// The value of a ninja variable that expands to exactly `text`. Throws on a line break, which ninja cannot hold.
std::string ninja_escape(std::string_view text);

// The prerequisites in a depfile, as `-MD` writes it.
Strings parse_depfile(std::string_view text);

// One path in such a file.
std::string make_escape(std::string_view path);

// The words in a compiler's or linker's file of options. There a backslash escapes any character, even within quotes.
Strings parse_option_file(std::string_view text);

}  // namespace opsbuild
