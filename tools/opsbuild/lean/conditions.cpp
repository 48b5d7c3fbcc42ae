// `conditions_of`: what other code must do before it can use a declaration.
#include "lean/facts.hpp"
#include "support/text.hpp"

namespace opsbuild {
namespace {

class ConditionReader {
 public:
  ConditionReader(size_t index, const ReadFile& file)
      : file_(file), code_(file.code), all_(file.declarations.list), self_(all_[index]) {}

  Conditions read() {
    if (self_.is_member()) {
      read_member();
    } else if (!self_.name.qualifiers.empty()) {
      read_definition();
    } else if (code_[self_.begin] == "static_assert") {
      read_assertion();
    } else if (!self_.names.empty()) {
      read_named();
    } else if (self_.name.last == "operator" && self_.parameters != 0) {
      read_free_operator();
    }
    if (self_.form == Form::type && self_.name.arguments != 0) read_specialisation();
    return std::move(conditions_);
  }

 private:
  bool is_template_parameter(std::string_view name, const Declaration& place) const {
    for (const Declaration* each = &place;; each = &all_[each->owner]) {
      code_.spend(1 + each->template_parameters.size());
      if (has_item(each->template_parameters, name)) return true;
      if (!each->is_member()) return false;
    }
  }

  // Whether the word, where it stands in that declaration, is sure to be the name of a class or an enum.
  bool is_class(std::string_view name, const Declaration& place) const {
    return !name.empty() && !is_template_parameter(name, place) && file_.scopes.names_a_class(name);
  }

  Fact is_kept(std::string_view type, bool is_qualified) const {
    if (is_qualified || !file_.scopes.is_declared_beside(self_, type)) return {Fact::Kind::type_is_kept, type};
    return {.kind = Fact::Kind::type_is_kept_in_space, .name = type, .space = self_.space};
  }

  // Data members, constructors, operators, friends and virtual functions have no condition. They stay with their class.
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

  // It stands outside its class or namespace, and is needed where the declaration inside is.
  void read_definition() {
    const std::string_view scope = self_.name.qualifiers.back();
    const std::string_view name = self_.name.last;
    if (file_.scopes.stands_outside_a_class(self_))
      conditions_.push_back({is_kept(scope, self_.name.qualifiers.size() > 1)});
    if (self_.names.size() != 1) return;
    conditions_.push_back({file_.scopes.defines_a_member(self_) ? Fact{Fact::Kind::member_is_kept, name, scope}
                                                                : Fact{Fact::Kind::name_is_kept, name},
                           {Fact::Kind::sought_anywhere, name},
                           {Fact::Kind::used_in_unclear, name}});
  }

  // It makes no code, and says nothing of a class that is not there.
  void read_assertion() {
    for (size_t at = self_.begin; at < self_.end; ++at) {
      if (is_class(code_[at].text, self_)) conditions_.push_back({{Fact::Kind::type_is_kept, code_[at].text}});
    }
  }

  // It is sought in its namespace. Or it is a function that is sought by its arguments, and one of those may be
  // of a type from its namespace.
  void read_named() {
    std::vector<Fact> any;
    for (const std::string_view name : self_.names) {
      any.insert(any.end(), {{.kind = Fact::Kind::sought_in_space, .name = name, .space = self_.space},
                             {Fact::Kind::sought_anywhere, name}});
      if (self_.has_c_linkage) any.insert(any.end(), {{Fact::Kind::name_is_kept, name}, {Fact::Kind::used, name}});
    }
    conditions_.push_back(any);
    if (self_.form != Form::function) return;
    conditions_.back().push_back({Fact::Kind::sought_by_arguments, self_.names[0]});
    conditions_.push_back(any);
    conditions_.back().push_back({.kind = Fact::Kind::space_has_a_type, .space = self_.space});
  }

  // A specialisation for a class applies only if there is such a class. This takes the arguments that are a plain
  // type, such as `const a::B<C>*`.
  void read_specialisation() {
    for (const size_t item : code_.items_of(self_.name.arguments)) {
      const QualifiedName type = code_.name_at(item + (code_[item] == "const" ? 1 : 0));
      size_t end = type.end;
      while (is_one_of(code_[end], {"const", "*", "&", "&&"})) ++end;
      // `Kind::Tensor` may be an enumerator that has the name of a class.
      const bool may_be_value = file_.declarations.values.contains(type.last) ||
                                (!type.qualifiers.empty() && !file_.scopes.is_only_a_namespace(type.qualifiers.back()));
      if (is_one_of(code_[end], {",", ">"}) && is_class(type.last, self_) && !may_be_value)
        conditions_.push_back({{Fact::Kind::type_is_kept, type.last}});
    }
  }

  // An operator is sought by nearly all code, but it cannot be chosen without a value of each class that it takes.
  void read_free_operator() {
    const Token& sign = code_[self_.name.end];
    conditions_.push_back({{.kind = Fact::Kind::sought_in_space, .name = operator_family(sign), .space = self_.space},
                           {.kind = Fact::Kind::space_has_a_type, .space = self_.space}});
    if (sign.kind != TokenKind::sign) return;  // `new`, `delete`, `co_await` or a literal's suffix

    std::vector<size_t> items = code_.items_of(self_.parameters);
    const bool assigns = self_.parameters > self_.name.end + 1 && code_[self_.name.end + 1].text.ends_with('=');
    if (assigns && items.size() > 1) items.resize(1);  // `a += {1, 2}` makes a value of a class that it does not name
    for (const size_t item : items) {
      std::vector<Fact> any = ways_to_pass(item);
      if (any.empty()) continue;
      any.push_back({Fact::Kind::operator_is_spelt, sign.text});
      conditions_.push_back(std::move(any));
    }
  }

  // There is an argument for that parameter only if one of these holds. Empty if that cannot be told.
  std::vector<Fact> ways_to_pass(size_t at) const {
    const QualifiedName type = type_of_parameter(at);
    if (!is_class(type.last, self_)) return {};
    std::vector<Fact> ways = {is_kept(type.last, !type.qualifiers.empty())};
    if (is_deduced(type)) return ways;
    ways.push_back({Fact::Kind::converts_to_anything});
    if (code_[at] != "const" && code_[type.end] == "&") return ways;  // it takes no temporary
    for (const size_t index : file_.scopes.types_named(type.last)) {
      for (size_t member = index + 1; member < all_[index].members_end; member = all_[member].members_end) {
        if (!may_convert(all_[member], type.last)) continue;
        if (all_[member].parameters == 0) return {};
        const std::string_view source = type_of_parameter(all_[member].parameters + 1).last;
        if (!is_class(source, all_[member])) return {};
        ways.push_back({Fact::Kind::type_is_kept, source});
      }
    }
    return ways;
  }

  // As in `Array<T>`. The compiler converts no argument from which it deduces a template parameter.
  bool is_deduced(const QualifiedName& type) const {
    return type.arguments != 0 && std::ranges::any_of(code_.items_of(type.arguments), [&](size_t at) {
             return is_template_parameter(code_[at].text, self_) && is_one_of(code_[at + 1], {",", ">"});
           });
  }

  // For one such as `const a::B& name`. It has no name for a pointer, an array, a function or a pack.
  QualifiedName type_of_parameter(size_t at) const {
    const QualifiedName type = code_.name_at(at + (code_[at] == "const" ? 1 : 0));
    size_t end = type.end;
    while (code_[end].is_word() || is_one_of(code_[end], {"&", "&&"})) ++end;
    return is_one_of(code_[end], {",", ")", "="}) ? type : QualifiedName();
  }

  // Whether the member may be a constructor that makes a `type` from one value of another type, unasked.
  bool may_convert(const Declaration& member, std::string_view type) const {
    if (code_[member.begin] == "using" && member.names.empty()) return true;  // it may inherit some
    for (size_t at = member.begin; member.form == Form::unclear && at < member.end; ++at) {
      if (is_one_of(code_[at], {type, "using"})) return true;
    }
    if (member.name.last != type || member.parameters == 0 || member.is_explicit) return false;
    const std::vector<size_t> items = code_.items_of(member.parameters);
    if (items.empty()) return false;
    const size_t first = items[0] + (code_[items[0]] == "const" ? 1 : 0);
    if (code_[first] == type && is_one_of(code_[first + 1], {"&", "&&"})) return false;
    if (items.size() == 1) return true;
    // One argument will do if the first or the second parameter is a pack, or has a default.
    const size_t end = items.size() > 2 ? items[2] : code_[member.parameters].closer;
    for (size_t at = items[0]; at < end; ++at) {
      if (is_one_of(code_[at], {"=", "."})) return true;
    }
    return false;
  }

  const ReadFile& file_;
  const Syntax& code_;
  const std::vector<Declaration>& all_;
  const Declaration& self_;
  Conditions conditions_;
};

}  // namespace

Conditions conditions_of(size_t index, const ReadFile& file) {
  return ConditionReader(index, file).read();
}

}  // namespace opsbuild
