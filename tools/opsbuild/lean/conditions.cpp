// `conditions_of`: what other code must do before it can use a declaration.
#include <optional>
#include "lean/facts.hpp"

namespace opsbuild {
namespace {

class ConditionReader {
 public:
  ConditionReader(size_t index, const ReadFile& file)
      : file_(file), code_(file.code), all_(file.declarations.list), self_(all_[index]) {}

  std::vector<std::vector<Fact>> read() {
    if (!self_.name.qualifiers.empty() && !self_.is_member()) {
      read_definition();
    } else if (self_.is_member()) {
      read_member();
    } else if (code_[self_.begin] == "static_assert") {
      read_assertion();
    } else if (!self_.names.empty()) {
      read_named();
    } else if (self_.name.last == "operator") {
      const bool shifts = self_.parameters != 0 && code_[self_.parameters - 1] == "<<";
      conditions_.push_back(
          {{.kind = Fact::Kind::sought_in_space, .name = shifts ? "<<" : "operator", .space = self_.space},
           {.kind = Fact::Kind::space_has_a_type, .space = self_.space}});
    }
    if (self_.form == Form::type && self_.name.arguments != 0) read_arguments(self_.name.arguments, 0);
    if (is_called_by_name_or_sign()) read_parameters();
    return std::move(conditions_);
  }

 private:
  bool is_class(std::string_view name) const {
    for (const Declaration* each = &self_;; each = &all_[each->owner]) {
      if (std::ranges::count(each->template_words, name) > 0) return false;
      if (!each->is_member()) return file_.scopes.names_a_class(name);
    }
  }

  Fact is_kept(std::string_view type, bool is_qualified) const {
    const bool may_be_a_member =
        self_.is_member() || (!self_.name.qualifiers.empty() && self_.name.qualifiers[0] != type);
    if (is_qualified || may_be_a_member || !file_.scopes.is_defined_in(self_.space, type))
      return {Fact::Kind::type_is_kept, type};
    return {.kind = Fact::Kind::type_is_kept_in_space, .name = type, .space = self_.space};
  }

  bool is_nested_class(const QualifiedName& type) const {
    return !type.qualifiers.empty() && is_class(type.qualifiers.back()) &&
           std::ranges::any_of(file_.scopes.types_named(type.last), [&](size_t index) {
             return all_[index].is_member() && all_[all_[index].owner].name.last == type.qualifiers.back();
           });
  }

  // It stands outside its class or namespace, and is needed where the declaration inside is.
  void read_definition() {
    const std::string_view scope = self_.name.qualifiers.back();
    const std::string_view name = self_.name.last;
    if (file_.scopes.stands_outside_a_class(self_))
      conditions_.push_back({is_kept(scope, self_.name.qualifiers.size() > 1)});
    if (self_.names.size() != 1) return;
    conditions_.push_back({file_.scopes.defines_a_member(self_) ? Fact{Fact::Kind::member_is_kept, name, scope}
                                                                : Fact{Fact::Kind::name_is_kept, name},
                           {Fact::Kind::sought_anywhere, name}});
  }

  // It makes no code, and says nothing of a class that is not there.
  void read_assertion() {
    for (size_t at = self_.begin; at < self_.end; ++at) {
      if (is_class(code_[at].text)) conditions_.push_back({{Fact::Kind::type_is_kept, code_[at].text}});
    }
  }

  void read_member() {
    const std::string_view type = all_[self_.owner].name.last;
    if (self_.names.empty() || self_.name.last == type) return;
    std::vector<Fact>& any = conditions_.emplace_back();
    for (const std::string_view name : self_.names) {
      any.insert(any.end(), {{Fact::Kind::sought_in_class, name, type},
                             {Fact::Kind::sought_in_any_class, name},
                             {Fact::Kind::sought_anywhere, name}});
    }
    for (const Declaration* each = &self_; each->is_member(); each = &all_[each->owner])
      any.push_back({Fact::Kind::instantiated, all_[each->owner].name.last});
  }

  void read_named() {
    std::vector<Fact> any;
    for (const std::string_view name : self_.names) {
      any.insert(any.end(), {{.kind = Fact::Kind::sought_in_space, .name = name, .space = self_.space},
                             {Fact::Kind::sought_anywhere, name}});
    }
    conditions_.push_back(any);
    if (self_.form != Form::function) return;
    conditions_.back().push_back({Fact::Kind::sought_by_arguments, self_.names[0]});
    conditions_.push_back(any);
    conditions_.back().push_back({.kind = Fact::Kind::space_has_a_type, .space = self_.space});
  }

  // A specialisation for a class applies only if there is such a class. This takes the arguments that are a plain
  // type, such as `const a::B<C>*`.
  void read_arguments(size_t list, int depth) {
    for (const size_t item : code_.items_of(list)) {
      const QualifiedName type = code_.name_at(item + (code_[item] == "const" ? 1 : 0));
      size_t end = type.end;
      while (is_one_of(code_[end], {"const", "*", "&", "&&"})) ++end;
      if (!is_one_of(code_[end], {",", ">"})) continue;
      if (is_nested_class(type)) conditions_.push_back({{Fact::Kind::type_is_kept, type.qualifiers.back()}});
      if (!is_class(type.last) || file_.declarations.constants.contains(type.last)) continue;
      conditions_.push_back({{Fact::Kind::type_is_kept, type.last}});
      if (type.arguments != 0 && depth < 3) read_arguments(type.arguments, depth + 1);
    }
  }

  // A value can turn into one of that class by itself only if one of these holds. Empty if that cannot be told.
  std::optional<std::vector<Fact>> ways_to_convert(const QualifiedName& type) const {
    std::vector<Fact> ways;
    std::vector<size_t> classes = file_.scopes.types_named(type.last);
    const auto is_elsewhere = [&](size_t index) { return all_[index].space != self_.space || all_[index].is_member(); };
    const auto is_defined_here = [&](size_t index) {
      return !is_elsewhere(index) && code_[all_[index].end - 2] == "}";
    };
    if (type.qualifiers.empty() && std::ranges::any_of(classes, is_defined_here)) std::erase_if(classes, is_elsewhere);
    for (const size_t index : classes) {
      for (size_t member = index + 1; member < all_[index].members_end; member = all_[member].members_end) {
        if (!may_convert(all_[member], type.last)) continue;
        const std::string_view source =
            all_[member].parameters == 0 || !all_[member].template_words.empty() || !all_[index].template_words.empty()
                ? ""
                : class_within(all_[member].parameters + 1);
        if (source.empty()) return std::nullopt;
        ways.push_back({Fact::Kind::type_is_kept, source});
      }
    }
    return ways;
  }

  // A class without which there is no value of the type at that token, as B is for `A<B>`. It sees through one alias.
  std::string_view class_within(size_t at, bool may_be_alias = true) const {
    const QualifiedName type = code_.name_at(at + (code_[at] == "const" ? 1 : 0));
    if (code_[type.end] == "*") return "";  // 0 would do
    if (const Declaration* alias = may_be_alias ? file_.scopes.only_alias_named(type.last) : nullptr)
      return class_within(alias->name.end + 1, false);
    if (!is_class(type.last)) return "";
    const std::string_view inner = type.arguments == 0 ? "" : code_.name_at(type.arguments + 1).last;
    const bool is_whole = is_class(inner) && !file_.declarations.constants.contains(inner) &&
                          is_one_of(code_[code_.name_at(type.arguments + 1).end], {",", ">"});
    return is_whole ? inner : type.last;
  }

  bool may_convert(const Declaration& member, std::string_view type) const {
    if (member.form == Form::unclear || (code_[member.begin] == "using" && member.names.empty())) return true;
    if (member.name.last != type || member.parameters == 0 || member.is_explicit) return false;
    const std::vector<size_t> items = code_.items_of(member.parameters);
    if (items.empty()) return false;
    const size_t first = items[0] + (code_[items[0]] == "const" ? 1 : 0);
    if (code_[first] == type && is_one_of(code_[first + 1], {"&", "&&"})) return false;
    size_t at = items.back();  // it needs several arguments if the last has no default
    while (at < code_[member.parameters].closer && !is_one_of(code_[at], {"=", "."})) ++at;
    return items.size() == 1 || code_[at] != ")";
  }

  // Constructors and virtual functions are called where no code shows it, and a class is the same without neither.
  bool is_called_by_name_or_sign() const {
    if (self_.parameters == 0 || self_.is_virtual || self_.is_friend) return false;
    if (self_.is_member()) return self_.name.last != all_[self_.owner].name.last && !self_.names.empty();
    return self_.name.qualifiers.empty() || (self_.name.last != self_.name.qualifiers.back() && !self_.names.empty());
  }

  // A function cannot be chosen without a value of each class that it takes, unless that can be made on the spot.
  void read_parameters() {
    for (const size_t item : code_.items_of(self_.parameters)) {
      const bool is_const = code_[item] == "const";
      const QualifiedName type = code_.name_at(item + (is_const ? 1 : 0));
      size_t end = type.end;
      while (code_[end].is_word() || is_one_of(code_[end], {"&", "&&"})) ++end;
      if (is_one_of(code_[end], {"=", "."})) return;
      if (!is_class(type.last) || !is_one_of(code_[end], {",", ")"})) continue;
      const bool takes_no_temporary = !is_const && code_[type.end] == "&";
      const bool is_deduced =
          type.arguments != 0 && std::ranges::any_of(code_.items_of(type.arguments), [&](size_t at) {
            return std::ranges::count(self_.template_words, code_[at].text) > 0 &&
                   is_one_of(code_[at + 1], {",", ">"}) && !is_type_keyword(code_[at]) &&
                   file_.scopes.types_named(code_[at].text).empty();
          });
      const auto ways = is_deduced || takes_no_temporary ? std::vector<Fact>() : ways_to_convert(type);
      if (!ways) continue;
      std::vector<Fact> any = *ways;
      any.insert(any.end(),
                 {is_kept(type.last, !type.qualifiers.empty()), {Fact::Kind::called_loosely, self_.name.last}});
      for (const Declaration* each = &self_; each->is_member(); each = &all_[each->owner])
        any.push_back({Fact::Kind::instantiated, all_[each->owner].name.last});
      if (!is_deduced)
        any.push_back({takes_no_temporary ? Fact::Kind::converts_to_any_reference : Fact::Kind::converts_to_anything});
      conditions_.push_back(any);
    }
  }

  const ReadFile& file_;
  const Syntax& code_;
  const std::vector<Declaration>& all_;
  const Declaration& self_;
  std::vector<std::vector<Fact>> conditions_;
};

}  // namespace

std::vector<std::vector<Fact>> conditions_of(size_t index, const ReadFile& file) {
  return ConditionReader(index, file).read();
}

}  // namespace opsbuild
