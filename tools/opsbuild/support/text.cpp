#include "support/text.hpp"

#include <regex.h>

#include <array>
#include <cctype>
#include <cstring>
#include <memory>
#include <numeric>
#include <stdexcept>

namespace opsbuild {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t cost = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = cost;
    }
  }
  return row.back();
}

}  // namespace

// On preprocessed files, `memmem` is several times as fast as `find`, which stops at each copy of the first letter.
bool has_text(std::string_view text, std::string_view part) {
  return part.empty() || (!text.empty() && memmem(text.data(), text.size(), part.data(), part.size()) != nullptr);
}

std::string trim(std::string_view text) {
  const size_t begin = text.find_first_not_of(kBlanks);
  if (begin == std::string_view::npos) return "";
  return std::string(text.substr(begin, text.find_last_not_of(kBlanks) - begin + 1));
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  if (from.empty() || !has_text(text, from)) return text;
  std::string replaced;
  size_t begin = 0;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, begin)) {
    replaced.append(text, begin, at - begin).append(to);
    begin = at + from.size();
  }
  return replaced.append(text, begin);
}

Strings split(std::string_view text, std::string_view separators) {
  Strings pieces;
  for (size_t begin = text.find_first_not_of(separators); begin != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, begin);
    pieces.emplace_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string first_line(std::string_view text) {
  const std::string body = trim(text);
  return trim(body.substr(0, body.find('\n')));
}

std::string last_line(std::string_view text) {
  const std::string body = trim(text);
  return trim(body.substr(body.rfind('\n') + 1));
}

std::string join(const Strings& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

std::string join_prose(const Strings& items, std::string_view last_word) {
  if (items.size() < 2) return join(items, "");
  return join({items.begin(), items.end() - 1}, ", ").append(" ").append(last_word).append(" ") + items.back();
}

std::string name_list(const Strings& names) {
  constexpr size_t kShown = 8;
  Strings quoted;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) quoted.push_back("`" + names[i] + "`");
  if (names.size() > kShown) quoted.push_back(std::to_string(names.size() - kShown) + " more");
  return join_prose(quoted);
}

std::string nearest(std::string_view word, const Strings& candidates) {
  const std::string typed = lowercase(word.substr(0, 100));
  // A name that has the typed letters in order, as "libraries" has "libs", counts as nearer than one that is as long.
  const auto distance = [&](const std::string& candidate) {
    const std::string name = lowercase(candidate);
    const size_t edits = edit_distance(typed, name);
    const size_t gap = std::max(typed.size(), name.size()) - std::min(typed.size(), name.size());
    return edits == gap && std::min(typed.size(), name.size()) > 2 ? edits : 4 * edits;
  };
  return *std::ranges::min_element(candidates, {}, distance);
}

bool is_slip_for(std::string_view word, std::string_view candidate) {
  const std::string typed = lowercase(word.substr(std::min(word.find_first_not_of('-'), word.size()), 100));
  const std::string name = lowercase(candidate.substr(std::min(candidate.find_first_not_of('-'), candidate.size())));
  const bool is_part = std::min(typed.size(), name.size()) > 2 && (has_text(name, typed) || has_text(typed, name));
  return is_part ||
         (5 * edit_distance(typed, name) <= 2 * std::min(typed.size(), name.size()) && typed[0] == name[0]) ||
         edit_distance(typed, name) <= 1;
}

std::optional<Strings> search(const char* pattern, std::string_view text) {
  // Template errors make lines of megabytes, and regexec is quadratic on a line that almost matches.
  constexpr size_t kLineLimit = 4096;
  regex_t compiled;
  if (regcomp(&compiled, pattern, REG_EXTENDED) != 0) throw std::logic_error(std::string("bad pattern ") + pattern);
  const std::unique_ptr<regex_t, void (*)(regex_t*)> release(&compiled, regfree);
  for (std::string& line : split(text, "\r\n")) {
    line.resize(std::min(line.size(), kLineLimit));
    std::array<regmatch_t, 10> spans{};
    if (regexec(&compiled, line.c_str(), spans.size(), spans.data(), 0) != 0) continue;
    Strings groups;
    for (size_t i = 0; i <= compiled.re_nsub; ++i) {
      const regmatch_t span = spans.at(i);
      groups.push_back(span.rm_so < 0 ? "" : line.substr(span.rm_so, span.rm_eo - span.rm_so));
    }
    return groups;
  }
  return std::nullopt;
}

}  // namespace opsbuild
