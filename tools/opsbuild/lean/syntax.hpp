// Steps over the parts of a C++ declaration. It knows no types, so it goes by brackets and keywords alone.
#pragma once

#include <algorithm>
#include <exception>
#include <initializer_list>

#include "lean/tokens.hpp"

namespace opsbuild {

using Words = std::vector<std::string_view>;

// Inlined, the comparisons are with constants and call no function.
[[gnu::always_inline]] inline bool is_one_of(const Token& token, std::initializer_list<std::string_view> texts) {
#pragma GCC unroll 20
  for (const std::string_view text : texts) {
    if (token == text) return true;
  }
  return false;
}

// Whether a type can begin with it, and it is no name.
bool is_type_keyword(const Token& token);
inline bool is_class_key(const Token& token) {
  return is_one_of(token, {"class", "struct", "union", "enum"});
}

// Whether the pragma bears only on the loop or the function that follows it.
bool is_local_pragma(const Token& token);

// A name such as `a::b<c>::d<e>`.
struct QualifiedName {
  Words qualifiers;
  std::string_view last;  // empty if there is no name, or its arguments do not end
  size_t last_at = 0;     // the index of `last`
  size_t arguments = 0;   // the index of the "<" after `last`, if there is one
  size_t end = 0;
};

// Reading the text takes more steps than real code of its size would.
struct TooTangled : std::exception {};

// Every `after_` function takes the index at which a part begins, and returns the index that follows it.
class Syntax {
 public:
  static constexpr size_t kUnclear = static_cast<size_t>(-1) / 2;

  explicit Syntax(const std::vector<Token>& tokens)
      : tokens_(tokens), steps_left_(kStepsPerToken * (tokens.size() + 1000)) {}

  size_t size() const { return tokens_.size(); }
  // Before the first token and past the last there are only semicolons.
  const Token& operator[](size_t at) const {
    spend(1);
    return at < tokens_.size() ? tokens_[at] : end_;
  }

  // Counts work, which keeps the time linear in the size of any text. Throws `TooTangled` when there has been too much.
  void spend(size_t steps) const {
    if (steps > steps_left_) throw TooTangled();
    steps_left_ -= steps;
  }

  // A token, or a pair of brackets with all that it holds.
  size_t after_item(size_t at) const { return std::max<size_t>(at, (*this)[at].closer) + 1; }
  // From a "<". It is unclear if one inside has turned out to be a comparison.
  size_t after_angles(size_t at) const;
  // Any number of them, or none.
  size_t after_attributes(size_t at) const;
  // From `requires`.
  size_t after_constraint(size_t at) const;
  // Up to and with the next ";" outside brackets, but not past the end of a scope or the start of a namespace.
  size_t after_statement(size_t at) const;
  // From `operator`, up to the "(" of its parameters or arguments. Without those it ends at a ";" or a brace.
  size_t after_operator(size_t at) const;

  QualifiedName name_at(size_t at) const;
  // Where each item of the list begins whose "<" or "(" is at that index.
  std::vector<size_t> items_of(size_t at) const;

 private:
  static constexpr size_t kStepsPerToken = 300;  // torch's headers take about 10

  size_t after_angles(size_t at, bool may_open_before_a_number) const;

  const std::vector<Token>& tokens_;
  mutable size_t steps_left_;
  Token end_{";"};
};

}  // namespace opsbuild
