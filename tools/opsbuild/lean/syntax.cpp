#include "lean/syntax.hpp"

namespace opsbuild {

bool is_type_keyword(const Token& token) {
  return is_one_of(token, {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned",
                           "auto", "wchar_t", "const", "volatile", "struct", "class", "enum", "union", "typename"});
}

bool is_local_pragma(const Token& token) {
  constexpr std::string_view kLocal[] = {
      "unroll",   "ivdep",      "clang loop",   "omp parallel",          "omp for",
      "omp simd", "omp atomic", "omp critical", "nv_exec_check_disable", "hd_warning_disable"};
  return token.kind == TokenKind::pragma && std::ranges::any_of(kLocal, [&](std::string_view word) {
           return token.text.find(word) != std::string_view::npos;
         });
}

// A "<" before a number is first taken as in `array<3>`, and then as in `N < 3`.
size_t Syntax::after_angles(size_t at) const {
  const size_t end = after_angles(at, true);
  return end != kUnclear ? end : after_angles(at, false);
}

size_t Syntax::after_angles(size_t at, bool may_open_before_a_number) const {
  for (int depth = 0;; at = after_item(at)) {
    const Token& token = (*this)[at];
    if (token.kind != TokenKind::sign) continue;
    if (is_one_of(token, {";", ")", "]", "}"}) || (token == "{" && (*this)[at - 1] == ")")) return kUnclear;
    const bool may_open = depth == 0 || may_open_before_a_number || (*this)[at + 1].kind != TokenKind::literal;
    if (token == "<" && (*this)[at - 1].is_word() && may_open) ++depth;
    if (token == ">" && --depth <= 0) return at + 1;
  }
}

size_t Syntax::after_attributes(size_t at) const {
  for (;;) {
    const Token& token = (*this)[at];
    if (token == "[" && (*this)[at + 1] == "[") {
      at = after_item(at);
    } else if (is_one_of(token, {"__attribute__", "__attribute", "alignas", "__declspec"}) && (*this)[at + 1] == "(") {
      at = after_item(at + 1);
    } else {
      return at;
    }
  }
}

size_t Syntax::after_constraint(size_t at) const {
  do {
    ++at;
    if ((*this)[at] == "requires") {
      at = after_item((*this)[at + 1] == "(" ? after_item(at + 1) : at + 1);
    } else {
      at = (*this)[at] == "(" ? after_item(at) : name_at(at).end;
    }
  } while (is_one_of((*this)[at], {"&&", "||", "and", "or"}));
  return at;
}

size_t Syntax::after_statement(size_t at) const {
  for (const size_t start = at; at < tokens_.size(); at = after_item(at)) {
    if (tokens_[at] == ";") return at + 1;
    const bool is_namespace = (*this)[tokens_[at] == "inline" ? at + 1 : at] == "namespace";
    if (tokens_[at] == "}" || (is_namespace && at > start && tokens_[at - 1] != "using")) break;
  }
  return at;
}

size_t Syntax::after_operator(size_t at) const {
  if ((*this)[++at] == "(") return at + 2;
  while (!is_one_of((*this)[at], {"(", ";", "{", "}"})) at = after_item((*this)[at] == "decltype" ? at + 1 : at);
  return at;
}

QualifiedName Syntax::name_at(size_t at) const {
  QualifiedName name;
  if ((*this)[at] == "::") ++at;
  while ((*this)[at].is_word()) {
    if ((*this)[at] == "template") ++at;
    name.last_at = at;
    name.last = (*this)[at++].text;
    name.arguments = 0;
    if (name.last == "operator") break;  // what follows it is a sign or a type
    if ((*this)[at] == "<") name.arguments = at;
    if (name.arguments != 0) at = after_angles(at);
    if (at == kUnclear) name.last = {};
    if ((*this)[at] != "::") break;
    name.qualifiers.push_back(name.last);
    name.last = {};
    at += (*this)[at + 1] == "~" ? 2 : 1;
  }
  name.end = at;
  return name;
}

std::vector<size_t> Syntax::items_of(size_t at) const {
  const size_t end = (*this)[at] == "<" ? after_angles(at) : after_item(at);
  if (end == kUnclear || end == at + 2) return {};
  std::vector<size_t> items = {++at};
  while (at + 1 < end) {
    if ((*this)[at] == ",") items.push_back(at + 1);
    at = (*this)[at] == "<" && (*this)[at - 1].is_word() ? after_angles(at) : after_item(at);
  }
  return items;
}

}  // namespace opsbuild
