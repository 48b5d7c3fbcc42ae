#include "inputs/directives.hpp"

#include <charconv>

#include "support/quoting.hpp"

namespace opsbuild {
namespace {

constexpr size_t kNameLimitBytes = 4096;

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// Removes the word at the start of the text, and the blanks around it.
std::string_view take_word(std::string_view& text) {
  text = after_blanks(text);
  const auto end = std::ranges::find_if(text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  const std::string_view word = text.substr(0, end - text.begin());
  text = after_blanks(text.substr(word.size()));
  return word;
}

// Every header name that stands alone in brackets, since libraries wrap __has_include in macros of their own.
void read_condition(std::string_view text, Directives& directives) {
  for (size_t open = text.find('('); open != std::string_view::npos; open = text.find('(', open + 1)) {
    const std::string before =
        lowercase(trim(text.substr(open - std::min<size_t>(open, 24), std::min<size_t>(open, 24))));
    if (std::optional<Include> include = parse_header_name(after_blanks(text.substr(open + 1)))) {
      include->is_optional = true;
      include->is_next = before.ends_with("_next");
      directives.includes.push_back(*include);
    } else if (before.ends_with("has_include")) {
      directives.uses_macro_as_name = directives.tests_macro_as_name = true;
    }
  }
}

void read_directive(std::string_view kind, std::string_view rest, Directives& directives) {
  if (kind == "include" || kind == "include_next" || kind == "import" || kind == "embed") {
    std::optional<Include> include = parse_header_name(rest);
    directives.uses_macro_as_name |= !include;
    if (include) include->is_next = kind == "include_next";
    if (include) directives.includes.push_back(*include);
  } else if (kind == "if" || kind == "elif") {
    read_condition(rest, directives);
  } else if (kind == "define") {
    take_word(rest);
    if (const std::optional<Include> value = parse_header_name(rest)) directives.macro_values.push_back(*value);
    if (has_text(rest, "has_include") || has_text(rest, "HAS_INCLUDE")) read_condition(rest, directives);
  }
}

}  // namespace

std::optional<Include> parse_header_name(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('<')) return std::nullopt;
  const size_t end = text.substr(0, kNameLimitBytes).find(text[0] == '"' ? '"' : '>', 1);
  if (end == std::string_view::npos || end == 1 || text[end - 1] == '/') return std::nullopt;
  return Include{std::string(text.substr(1, end - 1)), text[0] == '"'};
}

void for_each_directive(std::string_view text, const std::function<void(std::string_view, std::string_view)>& take) {
  for (size_t at = text.find('#'); at != std::string_view::npos; at = text.find('#', at)) {
    std::string line;
    for (++at; at < text.size(); ++at) {
      const std::string_view rest = text.substr(at);
      if (rest.starts_with("\\\n") || rest.starts_with("\\\r")) {  // the line goes on
        at += rest.starts_with("\\\r\n") ? 2 : 1;
      } else if (rest[0] == '\n' || rest[0] == '\r') {
        break;
      } else {
        line += rest[0];
      }
    }
    std::string_view rest = line;
    const std::string_view kind = take_word(rest);
    take(kind, rest);
  }
}

Directives parse_directives(std::string_view text) {
  Directives directives;
  directives.may_include_in_assembly =
      has_text(text, ".incbin") || has_text(text, ".include ") || has_text(text, ".include\\");
  directives.may_read_clock =
      has_text(text, "__DATE__") || has_text(text, "__TIME__") || has_text(text, "__TIMESTAMP__");
  directives.may_test_for_headers = has_text(text, "has_include") || has_text(text, "HAS_INCLUDE");
  for_each_directive(text,
                     [&](std::string_view kind, std::string_view rest) { read_directive(kind, rest, directives); });
  return directives;
}

Strings parse_assembler_includes(std::string_view text) {
  Strings names;
  for (const std::string_view directive : {".incbin", ".include"}) {
    for (size_t at = text.find(directive); at != std::string_view::npos; at = text.find(directive, at + 1)) {
      const std::string_view rest = text.substr(at + directive.size(), kNameLimitBytes);
      const size_t open = rest.find_first_not_of(" \t");
      if (open != std::string_view::npos && open > 0 && rest[open] == '"' && rest.substr(open + 1, 1) == "/") {
        names.emplace_back(rest.substr(open + 1, rest.find('"', open + 1) - open - 1));
        continue;
      }
      // In C++ the name stands between two \", and may be spread over several literals.
      const size_t first = rest.substr(0, 32).find("\\\"");
      const size_t last = first == std::string_view::npos ? first : rest.find("\\\"", first + 2);
      if (last == std::string_view::npos) {
        if (const auto name = parse_header_name(after_blanks(rest))) names.push_back(name->name);
        continue;
      }
      std::string& name = names.emplace_back();
      bool in_literal = true;
      for (const char c : rest.substr(first + 2, last - first - 2)) {
        if (c == '"') in_literal = !in_literal;
        if (c != '"' && in_literal) name += c;
      }
    }
  }
  return names;
}

Strings parse_linker_inputs(std::string_view text) {
  Strings files;
  for (std::string line : split(text, "\n")) {
    if (line.starts_with(' ') || line.ends_with('\\')) continue;  // each of these has a rule of its own further down
    if (line.ends_with(':')) line.pop_back();
    files.push_back(line);
    const Strings unescaped = parse_depfile(": " + line);
    if (unescaped.size() == 1 && unescaped[0] != line) files.push_back(unescaped[0]);
    // A trace also has "-lNAME (file)", "(archive)member" and "archive(member)".
    const size_t open = line.find('(');
    if (open == std::string::npos) continue;
    append(files, {line.substr(0, open), line.substr(open + 1, line.rfind(')') - open - 1)});
  }
  return files;
}

Strings parse_thin_archive(std::string_view bytes) {
  constexpr std::string_view kStart = "!<thin>\n";
  constexpr size_t kHeaderBytes = 60;
  constexpr size_t kSizeAt = 48;
  if (!bytes.starts_with(kStart)) return {};
  // The table of names, "//", comes first or after the table of symbols.
  for (bytes.remove_prefix(kStart.size()); bytes.size() >= kHeaderBytes;) {
    const bool is_names = bytes.starts_with("// ");
    size_t size = 0;
    std::from_chars(bytes.data() + kSizeAt, bytes.data() + kHeaderBytes, size);
    bytes.remove_prefix(kHeaderBytes);
    if (is_names) {
      Strings members = split(bytes.substr(0, size), "\n");
      for (std::string& member : members) member.erase(member.find_last_not_of('/') + 1);
      return members;
    }
    bytes.remove_prefix(std::min(size + size % 2, bytes.size()));
  }
  return {};
}

}  // namespace opsbuild
