#include "sources/manifest/syntax.hpp"

#include <fmt/format.h>

#include <cstring>

namespace opsbuild {
namespace {

// The offset of the last character of the string or comment that opens at `at`.
size_t skip_toml_text(std::string_view text, size_t at) {
  const char opener = text[at];
  const bool multiline = opener != '#' && text.substr(at, 3) == std::string(3, opener);
  const std::string closer(multiline ? 3 : 1, opener);
  for (size_t i = at + closer.size(); i < text.size(); ++i) {
    if (text[i] == '\n' && !multiline) return i - 1;
    if (opener == '"' && text[i] == '\\') {
      ++i;
    } else if (opener != '#' && text.substr(i).starts_with(closer)) {
      return multiline ? std::min(text.find_first_not_of(opener, i), text.size()) - 1 : i;
    }
  }
  return text.size();
}

bool starts_a_number(std::string_view text, size_t at) {
  return has_text("0123456789+-.", text.substr(at, 1)) && at > 0 && has_text(" \t\r\n=[{,", text.substr(at - 1, 1));
}

bool has_backslash_before_non_ascii(std::string_view string) {
  for (size_t at = string.find('\\'); at != std::string_view::npos; at = string.find('\\', at + 2)) {
    const size_t next = string.find_first_not_of(kBlanks, at + 1);
    if (next != std::string_view::npos && static_cast<unsigned char>(string[next]) >= 0x80) return true;
  }
  return false;
}

// What must not reach toml++: it recurses once for each part of a dotted key, and takes it for granted that a
// table's name is there, and that what it tests for being a blank is ASCII.
void check_outline(std::string_view text, const fs::path& file) {
  size_t brackets = 0;
  size_t dots = 0;
  bool in_value = false;
  bool in_number = false;  // toml++ reads one up to the next blank, comma or closing bracket, whatever is in between
  for (size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    const char c = text[i];
    const auto refuse = [&](const std::string& cause, const std::string& fix) {
      throw manifest_error(file, 1 + std::count(text.begin(), text.begin() + i, '\n'), cause, fix);
    };
    in_number = in_number ? !has_text(" \t\r\n]},#", text.substr(i, 1)) : in_value && starts_a_number(text, i);
    if ((c == '"' || c == '\'') && in_number) {
      refuse("a quote comes right after a number", "put the whole value in quotes, with one at each end");
    }
    const size_t start = i;
    if (c == '#' || c == '"' || c == '\'') i = skip_toml_text(text, i);
    if (text.substr(start, 3) == "\"\"\"" && has_backslash_before_non_ascii(text.substr(start, i - start))) {
      refuse("a backslash comes before a character outside ASCII", "write the value on one line, and paths with `/`");
    }
    if (static_cast<unsigned char>(c) >= 0x80) {
      const bool curly = text.substr(i).starts_with("\xE2\x80") && has_text("\x98\x99\x9C\x9D", text.substr(i + 2, 1));
      if (curly) refuse("this line has a curly quote", "type straight quotes (\") in place of it");
      refuse("this line has a character outside ASCII, such as a no-break space, that is not within quotes",
             "type the line again, with plain spaces and letters");
    }
    if (c == '[' && !in_value && brackets == 0) {
      const size_t name = text.find_first_not_of(" \t", i + (text.substr(i, 2) == "[[" ? 2 : 1));
      if (name == std::string_view::npos || !search("^[A-Za-z0-9_\"'-]", text.substr(name, 1))) {
        refuse("a table's name is missing after `[`", "write the header like [op.my_op]");
      }
    }
    if (c == '[' || c == '{') ++brackets;
    if ((c == ']' || c == '}') && brackets > 0) --brackets;
    if (c == '=' || (c == '\n' && brackets == 0)) in_value = c == '=';
    dots = c == '.' ? dots + 1 : (c == '\n' || c == ',' || c == '=') ? 0 : dots;
    if (brackets + dots > kManifestNestingLimit) {
      refuse(fmt::format("keys or values nest more than {} deep", kManifestNestingLimit),
             "nothing in a manifest is deeper than a list in [op.NAME.cuda.group.GROUP]; check that this is the right "
             "file");
    }
  }
}

std::string syntax_fix(const std::string& description, std::string_view line) {
  if (has_text(description, "escape sequence") || has_text(description, "unicode scalar")) {
    return "write paths with `/`; for a real backslash, put the text in single quotes";
  }
  if (has_text(lowercase(description), "utf-8")) return "save the file as UTF-8";
  if (has_text(description, "redefine")) return "keep one of the two";
  if (search("^[ \t]*[A-Za-z_]+[ \t]*:", line)) return "write `key = value`, with an equals sign";
  if (search("^[ \t]*(;|//)", line)) return "start a comment with `#`";
  return "a manifest is TOML: text goes in quotes and lists in brackets, as in sources = [\"a.cpp\", \"b.cpp\"]";
}

std::string_view line_of(std::string_view text, size_t number) {
  for (size_t line = 1; line < number && has_text(text, "\n"); ++line) text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

}  // namespace

Error manifest_error(const fs::path& file, size_t line, const std::string& cause, const std::string& fix) {
  return usage_error(fmt::format("{}:{}: {}", file.string(), std::max<size_t>(line, 1), cause), fix);
}

std::string read_toml_text(const fs::path& file, const std::string& option) {
  std::string text;
  const bool readable = read_pieces(file, [&](std::string_view piece) {
    if ((text += piece).size() <= kManifestLimitBytes) return;
    throw manifest_error(file, 1, fmt::format("the manifest is larger than {} MiB", kManifestLimitBytes >> 20),
                         "check that this is the right file, or split it into several");
  });
  if (!readable) {
    throw usage_error(fmt::format("cannot read the manifest {}: {}", file.string(), std::strerror(errno)),
                      fmt::format("give {} the path of a TOML file", option));
  }
  return text;
}

toml::table parse_toml(std::string_view text, const fs::path& file) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || has_text(text, std::string_view("\0", 1))) {
    throw manifest_error(file, 1, "the file is UTF-16 or binary, and TOML is UTF-8 text", "save it as UTF-8");
  }
  if (has_text(text, "\r") && !has_text(text, "\n")) {
    throw manifest_error(file, 1, "lines end in a bare carriage return", "save the file with LF or CRLF line ends");
  }
  check_outline(text, file);
  const std::string terminated = std::string(text) + "\n";
  try {
    return toml::parse(terminated);
  } catch (const toml::parse_error& error) {
    const std::string description(error.description());
    const size_t line = error.source().begin.line;
    throw manifest_error(file, line, description, syntax_fix(description, line_of(text, line)));
  }
}

}  // namespace opsbuild
