#include "lean/earlier_names.hpp"

namespace opsbuild {

bool EarlierNames::has_parameters(size_t list) const {
  const std::vector<size_t> items = code.items_of(list);
  return items.empty() || std::ranges::any_of(items, [&](size_t item) { return is_sure_parameter(item); });
}

bool EarlierNames::has_arguments(size_t list, const Declaration& declaration) const {
  const Token& first = code[list + 1];
  if (first.kind == TokenKind::literal || is_one_of(first, {"sizeof", "new", "&", "true", "false", "nullptr"}))
    return true;
  const std::string_view name = code.name_at(list + 1).last;
  return declarations.values.contains(name) && !types.contains(name) && !declarations.aliases.contains(name) &&
         std::ranges::count(declaration.template_parameters, name) == 0 && !is_sure_parameter(list + 1);
}

bool EarlierNames::is_sure_parameter(size_t at) const {
  const QualifiedName type = code.name_at(at);
  if (is_one_of(code[type.end], {"(", "{"}) ||
      is_one_of(code[at], {"typename", "new", "sizeof", "not", "compl", "__extension__"}))
    return false;
  const bool is_type = types.contains(type.last);
  const bool is_value = declarations.values.contains(type.last);
  const bool has_name = type.end > at && code[type.end].is_word() && is_one_of(code[type.end + 1], {",", ")", "="});
  if (has_name) return type.arguments == 0 || is_type || !is_value;  // `a < b, c > d` may be two comparisons
  // `Kind::Tensor` may be an enumerator that has the name of a class.
  const bool is_in_namespace =
      type.qualifiers.empty() || (spaces.contains(type.qualifiers.back()) && !types.contains(type.qualifiers.back()));
  return is_type_keyword(code[at]) ||
         (is_type && !is_value && (is_in_namespace || !scoped_enumerators.contains(type.last)));
}

}  // namespace opsbuild
