#include "lean/plain_data.hpp"

namespace opsbuild {

void PlainData::add_c_type(const Declaration& declaration) {
  if (code_[declaration.begin] != "typedef") return;
  for (size_t at = declaration.begin; at < declaration.end; ++at) {
    if (is_one_of(code_[at], {"::", "~", "=", "<"}) || (code_[at] == "{" && code_[at - 1] == ")")) return;
  }
  c_types_.insert(code_[declaration.end - 2].text);
}

bool PlainData::add_variable(const Declaration& variable, size_t end, bool is_static) {
  size_t type = variable.name.last_at - 1;
  const bool is_const = code_[type] == "const" || (code_[type - 1] == "const" && code_[type] != "*");
  while (is_one_of(code_[type], {"const", "volatile"})) --type;
  // In `A *a, b;` only the first is a pointer.
  if (!is_c_type(code_[type]) || variable.names.size() > 1) {
    objects_.insert(variable.names.begin(), variable.names.end());
    return false;
  }
  if (!is_static && !is_const) return false;

  size_t at = variable.name.end;
  while (code_[at] == "[") at = code_.after_item(at);
  if (code_[at] == "=") ++at;
  while (at < end && !may_run_code(at)) {
    const bool casts = is_one_of(code_[at], {"reinterpret_cast", "static_cast"});
    const size_t operand = casts ? code_.after_angles(at + 1) : at;
    if (code_[at] == "static_cast" && !is_c_type(code_[operand - 2])) return false;
    at = code_[at] == "sizeof" && code_[at + 1] == "(" ? code_.after_item(at + 1) : operand + 1;
  }
  return at >= end;
}

bool PlainData::is_c_type(const Token& token) const {
  return token == "*" || (is_type_keyword(token) && token != "auto") || c_types_.contains(token.text);
}

bool PlainData::may_run_code(size_t at) const {
  const Token& token = code_[at];
  const Token& before = code_[at - 1];
  if (is_one_of(token, {"(", "{"}))
    return before.is_word() || is_one_of(before, {">", ")", "]"}) || (token == "{" && before == "(");
  const bool follows_cast = before == ")" && code_[at - 2].is_word() && !is_c_type(code_[at - 2]);
  if (follows_cast && token != ";" && token != "," && token != ")" && token != "}") return true;
  // A literal with a suffix that begins with "_" calls a function.
  if (token.kind == TokenKind::literal) return token.text[0] != '"' && token.text.find('_') != std::string_view::npos;
  if (!token.is_word()) return is_one_of(token, {"=", "++", "--"}) || (token == ">=" && before == ">");
  return is_one_of(token, {"new", "delete", "throw"}) || before.kind == TokenKind::literal ||
         (objects_.contains(token.text) && before != "&");
}

}  // namespace opsbuild
