// Splits what a C++ preprocessor wrote into tokens, and pairs their brackets.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

namespace opsbuild {

enum class TokenKind : uint8_t { word, literal, sign, pragma };

struct Token {
  std::string_view text;  // a pragma's is its whole line
  uint32_t closer = 0;    // for "(", "[" and "{", the index of the other bracket
  TokenKind kind = TokenKind::sign;
  bool is_in_library = false;

  bool is_word() const { return kind == TokenKind::word; }
  [[gnu::always_inline]] bool operator==(std::string_view other) const {
    return text.size() == other.size() && std::memcmp(text.data(), other.data(), other.size()) == 0;
  }
};

// Is given a file's name as the preprocessor spells it.
using LibraryTest = std::function<bool(std::string_view file)>;

// Line markers, comments and the pragmas that only turn warnings on or off give no token. The result is empty if there
// are other directives, digraphs or unended quotes, or brackets that do not pair or that nest hundreds deep.
std::vector<Token> read_tokens(std::string_view text, const LibraryTest& is_library);

std::vector<std::string_view> words_of_pragma(std::string_view line);

}  // namespace opsbuild
