#include "lean/tokens.hpp"

#include <algorithm>
#include <string>
#include <unordered_map>

namespace opsbuild {
namespace {

constexpr size_t kDeepestBracket = 256;  // later steps recurse into namespaces and classes

bool is_decimal_digit(char c) {
  return c >= '0' && c <= '9';
}

bool continues_a_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_decimal_digit(c) || c == '_' || c == '$' || c == '\\' ||
         static_cast<unsigned char>(c) >= 0x80;
}

bool only_sets_warnings(std::string_view pragma) {
  constexpr std::string_view kStarts[] = {"#pragma GCC diagnostic", "#pragma clang diagnostic", "#pragma nv_diag",
                                          "#pragma diag_"};
  return std::ranges::any_of(kStarts, [&](std::string_view start) { return pragma.starts_with(start); });
}

class TokenReader {
 public:
  TokenReader(std::string_view text, const LibraryTest& is_library) : text_(text), is_library_(is_library) {}

  std::vector<Token> read() {
    tokens_.reserve(text_.size() / 4);
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (static_cast<unsigned char>(c) <= ' ') {
        ++at_;
      } else if (continues_a_word(c)) {
        is_decimal_digit(c) ? read_number() : read_word();
      } else if (c == '"' || c == '\'') {
        add(TokenKind::literal, end_of_quoted(at_));
        if (tokens_.back().text.find('\n') != std::string_view::npos) return {};
      } else if (c == '#') {
        if (!read_directive()) return {};
      } else if (c == '/' && (peek(at_ + 1) == '/' || peek(at_ + 1) == '*')) {
        at_ = after(peek(at_ + 1) == '/' ? "\n" : "*/", at_ + 2);
      } else if (!read_sign()) {
        return {};
      }
    }
    return open_.empty() ? std::move(tokens_) : std::vector<Token>();
  }

 private:
  char peek(size_t at) const { return at < text_.size() ? text_[at] : '\0'; }

  size_t after(std::string_view mark, size_t from) const {
    const size_t found = text_.find(mark, from);
    return found == std::string_view::npos ? text_.size() : found + mark.size();
  }

  void add(TokenKind kind, size_t end) {
    tokens_.push_back({text_.substr(at_, end - at_), 0, kind, is_in_library_});
    at_ = end;
  }

  size_t end_of_quoted(size_t start) const {
    size_t end = start + 1;
    while (end < text_.size() && text_[end] != text_[start]) end += text_[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text_.size());
  }

  void read_number() {
    size_t end = at_;
    while (continues_a_word(peek(end)) || peek(end) == '.' || (peek(end) == '\'' && continues_a_word(peek(end + 1))))
      ++end;
    add(TokenKind::literal, end);
  }

  void read_word() {
    size_t end = at_;
    while (continues_a_word(peek(end))) ++end;
    const std::string_view word = text_.substr(at_, end - at_);
    if (peek(end) != '"' || !(word == "R" || word == "LR" || word == "uR" || word == "UR" || word == "u8R"))
      return add(TokenKind::word, end);
    const size_t content = after("(", end);
    add(TokenKind::literal, after(")" + std::string(text_.substr(end + 1, content - end - 2)) + "\"", content));
  }

  // False if the text still has macros or conditions.
  bool read_directive() {
    const size_t end = after("\n", at_);
    const std::string_view line = text_.substr(at_, end - at_);
    const size_t first = line.find('"');
    if (line.starts_with("# ") && first != std::string_view::npos) {
      const std::string_view file = line.substr(first + 1, line.rfind('"') - first - 1);
      const auto [known, is_new] = files_.try_emplace(file);
      if (is_new) known->second = is_library_(file);
      is_in_library_ = known->second;
    } else if (!line.starts_with("#pragma") && !line.starts_with("#ident")) {
      return false;
    } else if (!only_sets_warnings(line)) {
      add(TokenKind::pragma, end);
    }
    at_ = end;
    return true;
  }

  // One of "<%", "<:" and "%:". As in the compiler, "<::" is none unless ":" or ">" follows.
  bool is_at_digraph() const {
    const std::string_view rest = text_.substr(at_, 4);
    if (rest.starts_with("<::")) return rest == "<:::" || rest == "<::>";
    return rest.starts_with("<%") || rest.starts_with("<:") || rest.starts_with("%:");
  }

  // False if the brackets cannot be paired. ">>" stays two tokens, because it may end two lists of template arguments.
  bool read_sign() {
    const char c = text_[at_];
    const char next = peek(at_ + 1);
    size_t size = 1;
    if (c == '(' || c == '[' || c == '{') {
      open_.push_back(tokens_.size());
      if (open_.size() > kDeepestBracket) return false;
    } else if ((c == '<' || c == '%') && is_at_digraph()) {
      return false;
    } else if (c == ')' || c == ']' || c == '}') {
      if (open_.empty() || tokens_[open_.back()].text[0] != (c == ')' ? '(' : c == ']' ? '[' : '{')) return false;
      tokens_[open_.back()].closer = tokens_.size();
      open_.pop_back();
    } else if (c == '<' && next == '=' && peek(at_ + 2) == '>') {
      size = 3;
    } else if ((next == c && (c == ':' || c == '<' || c == '&' || c == '|' || c == '-' || c == '+')) ||
               (c == '-' && next == '>') || (next == '=' && (c == '<' || c == '>' || c == '=' || c == '!'))) {
      size = 2;
    }
    add(TokenKind::sign, at_ + size);
    return true;
  }

  std::string_view text_;
  const LibraryTest& is_library_;
  size_t at_ = 0;
  bool is_in_library_ = false;
  std::unordered_map<std::string_view, bool> files_;
  std::vector<Token> tokens_;
  std::vector<size_t> open_;
};

}  // namespace

std::vector<std::string_view> words_of_pragma(std::string_view line) {
  std::vector<std::string_view> words;
  for (size_t at = 0; at < line.size(); ++at) {
    const size_t start = at;
    while (at < line.size() && continues_a_word(line[at])) ++at;
    if (at > start) words.push_back(line.substr(start, at - start));
  }
  return words;
}

std::vector<Token> read_tokens(std::string_view text, const LibraryTest& is_library) {
  return TokenReader(text, is_library).read();
}

}  // namespace opsbuild
