// Small operations on strings and lists of strings.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opsbuild {

using Strings = std::vector<std::string>;

inline constexpr std::string_view kBlanks = " \t\r\n";

std::string trim(std::string_view text);
std::string lowercase(std::string_view text);
std::string replace_all(std::string text, std::string_view from, std::string_view to);

// The pieces between any of the `separators`, without empty ones.
Strings split(std::string_view text, std::string_view separators);
std::string first_line(std::string_view text);
std::string last_line(std::string_view text);

std::string join(const Strings& items, std::string_view separator);
// "a", "a and b", "a, b and c".
std::string join_prose(const Strings& items, std::string_view last_word = "and");
// "`a`, `b` and `c`", cut short when there are many.
std::string name_list(const Strings& names);

// The candidate that `word` is most likely a slip for. `candidates` is not empty.
std::string nearest(std::string_view word, const Strings& candidates);
// Whether the two are close enough for that to be worth saying.
bool is_slip_for(std::string_view word, std::string_view candidate);

// The groups of the first line that matches a POSIX extended expression; [0] is the whole match.
std::optional<Strings> search(const char* pattern, std::string_view text);

bool has_text(std::string_view text, std::string_view part);

template <typename T, typename Item>
bool has_item(const std::vector<T>& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

template <typename T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

template <typename T>
void append_new(std::vector<T>& items, const typename std::vector<T>::value_type& item) {
  if (!has_item(items, item)) items.push_back(item);
}

}  // namespace opsbuild
