#include "support/quoting.hpp"

#include <cctype>
#include <utility>

#include "support/error.hpp"

namespace opsbuild {

std::string shell_quote(std::string_view word) {
  const auto plain = [](const char& c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || has_text("_-+=/.,:@%", {&c, 1});
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  return "'" + replace_all(std::string(word), "'", "'\\''") + "'";
}

std::string shell_join(const Strings& words) {
  Strings quoted;
  for (const std::string& word : words) quoted.push_back(shell_quote(word));
  return join(quoted, " ");
}

std::optional<Strings> shell_split(std::string_view text) {
  Strings words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && has_text(kBlanks, text.substr(i, 1))) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool escapes =
        c == '\\' && i + 1 < text.size() && (quote == 0 || (quote == '"' && has_text("\"\\$`", text.substr(i + 1, 1))));
    if (escapes) {
      words.back() += text[++i];
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return std::nullopt;
  return words;
}

std::string ninja_escape(std::string_view text) {
  if (const size_t at = text.find_first_of(std::string_view("\n\r\0", 3)); at != std::string_view::npos) {
    const size_t shown = std::min<size_t>(at, 60);
    throw usage_error("a path or flag holds a line break, after `" + std::string(text.substr(at - shown, shown)) +
                          "`, and ninja cannot run such a command",
                      "rename the file or folder, or remove the line break", Kind::path_quoting);
  }
  const std::string escaped = replace_all(std::string(text), "$", "$$");
  return text.starts_with(' ') ? "$" + escaped : escaped;
}

std::string make_escape(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    // Backslashes are special only before a blank.
    if (c == ' ' || c == '\t') escaped.append(escaped.size() - (escaped.find_last_not_of('\\') + 1) + 1, '\\');
    if (c == '#') escaped += '\\';
    escaped.append(c == '$' ? 2 : 1, c);
  }
  return escaped;
}

Strings parse_depfile(std::string_view text) {
  Strings paths;
  std::string word;
  bool in_targets = true;
  const auto end_word = [&] {
    if (!in_targets && !word.empty()) paths.push_back(word);
    if (word.ends_with(':')) in_targets = false;
    word.clear();
  };
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const char next = i + 1 < text.size() ? text[i + 1] : '\0';
    if (c == '\\') {
      // Backslashes are literal, except that a run of them is doubled before an escaped blank.
      const size_t run = std::min(text.find_first_not_of('\\', i), text.size()) - i;
      const char after = i + run < text.size() ? text[i + run] : '\0';
      const bool blank = after == ' ' || after == '\t';
      word.append(blank ? run / 2 : run - (after == '\n' || after == '#' ? 1 : 0), '\\');
      i += run - 1;
      if (blank && run % 2 == 1) word += text[++i];
      if (after == '\n') end_word(), ++i;
    } else if (c == '$' && next == '$') {
      word += text[++i];
    } else if (c == '\n') {
      end_word();
      if (!in_targets) break;  // later rules are the phony ones of -MP
    } else if (c == ' ' || c == '\t') {
      end_word();
    } else {
      word += c;
    }
  }
  end_word();
  return paths;
}

Strings parse_option_file(std::string_view text) {
  Strings words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\') {
      words.back() += text.substr(++i, 1);
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

}  // namespace opsbuild
