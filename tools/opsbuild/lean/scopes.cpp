#include "lean/scopes.hpp"

#include "support/text.hpp"

namespace opsbuild {

Scopes::Scopes(const Syntax& code, const Declarations& declarations)
    : code_(code), declarations_(declarations), directives_(declarations.spaces.size()) {
  for (const Namespace& space : declarations.spaces) {
    for (const auto& [name, child] : space.children) named_[name].push_back(child);
  }
  for (size_t index = 0; index < declarations.list.size(); ++index) {
    const Declaration& each = declarations.list[index];
    if (each.form == Form::type) types_[each.name.last].push_back(index);
    if (each.is_member() && !each.is_friend) members_[each.owner].insert(each.name.last);
  }
  std::vector<size_t> phrases;
  for (size_t at = 0; at < code.size(); ++at) {
    if (code[at] != "namespace") continue;
    if (code[at + 2] == "=") named_.try_emplace(code[at + 1].text);
    if (code[at + 2] == "=" || code[at - 1] == "using") phrases.push_back(at);
  }
  find_maybe_types();
  for (const size_t at : phrases) read_namespace_phrase(at);
}

// An alias, or a `using namespace`.
void Scopes::read_namespace_phrase(size_t at) {
  const std::vector<Declaration>& all = declarations_.list;
  const auto next = std::ranges::upper_bound(all, at, {}, &Declaration::begin);
  if (next == all.begin()) return;
  const Declaration& holder = *std::prev(next);
  const bool is_alias = code_[at + 2] == "=";
  QualifiedName target = code_.name_at(at + (is_alias ? 3 : 1));
  target.qualifiers.push_back(target.last);
  const Spaces targets = searched_by(target.qualifiers, visible_from(holder), at);
  if (is_alias) {
    append(named_[code_[at + 1].text], targets);
    append(aliased_[code_[at + 1].text], targets);
  } else {
    const bool is_local = holder.is_member() || holder.parameters != 0;
    (is_local ? local_directives_ : directives_[holder.space]).push_back({at, targets});
  }
}

// It goes by tokens, because the type may be local to a function, or a template parameter.
void Scopes::find_maybe_types() {
  size_t typedef_end = 0;
  for (size_t at = 1; at < code_.size(); ++at) {
    if (!code_[at].is_word() || code_[at + 1] == "::") continue;
    if (code_[at] == "typedef" && at >= typedef_end) typedef_end = code_.after_statement(at);
    const Token& before = code_[at - 1];
    const bool may_be_declared = at < typedef_end || is_class_key(before) || is_one_of(before, {"typename", "using"});
    const bool may_follow_concept = (before == ">" || before.is_word()) && is_one_of(code_[at + 1], {",", ">", "="});
    if (!(may_be_declared || may_follow_concept) || !named_.contains(code_[at].text)) continue;
    if (may_be_declared || before == ">" || declarations_.values.contains(before.text))
      maybe_types_.insert(code_[at].text);
  }
  for (const auto& [name, spaces] : named_) {
    if (types_.contains(name)) maybe_types_.insert(name);
  }
}

const std::vector<size_t>& Scopes::types_named(std::string_view name) const {
  static const std::vector<size_t> none;
  const auto found = types_.find(name);
  if (found == types_.end()) return none;
  code_.spend(found->second.size());
  return found->second;
}

bool Scopes::is_declared_beside(const Declaration& declaration, std::string_view type) const {
  return std::ranges::any_of(types_named(type), [&](size_t index) {
    const Declaration& each = declarations_.list[index];
    return each.space == declaration.space && each.begin < declaration.begin && !each.is_member() &&
           each.name.qualifiers.empty();
  });
}

bool Scopes::has_member(size_t type, std::string_view name) const {
  const auto members = members_.find(type);
  return members != members_.end() && members->second.contains(name);
}

bool Scopes::is_declared_ahead(std::string_view name) const {
  if (!names_a_class(name)) return false;
  const Declaration& first = declarations_.list[types_named(name)[0]];
  return first.only_declares && std::ranges::all_of(types_named(name), [&](size_t index) {
           return !declarations_.list[index].is_member() && declarations_.list[index].space == first.space;
         });
}

bool Scopes::stands_outside_a_class(const Declaration& definition) const {
  const std::string_view name = definition.name.qualifiers.back();
  return (names_a_class(name) && !named_.contains(name)) ||
         (definition.name.qualifiers.size() == 1 && is_declared_beside(definition, name));
}

bool Scopes::defines_a_member(const Declaration& definition) const {
  const auto has_it = [&](size_t type) { return has_member(type, definition.name.last); };
  return std::ranges::any_of(types_named(definition.name.qualifiers.back()), has_it) &&
         stands_outside_a_class(definition);
}

// With those that it takes in by a `using namespace` before `at`.
void Scopes::add_space(size_t space, size_t at, Spaces& spaces) const {
  size_t next = spaces.size();
  code_.spend(1 + spaces.size());
  for (append_new(spaces, space); next < spaces.size(); ++next) {
    for (const Directive& directive : directives_[spaces[next]]) {
      if (directive.at > at) break;
      code_.spend(1 + directive.targets.size() * spaces.size());
      for (const size_t target : directive.targets) append_new(spaces, target);
    }
  }
}

void Scopes::add_with_parents(size_t space, size_t at, Spaces& spaces) const {
  for (; space != 0; space = declarations_.spaces[space].parent) add_space(space, at, spaces);
  add_space(0, at, spaces);
}

Spaces Scopes::global(size_t at) const {
  Spaces spaces;
  add_space(0, at, spaces);
  return spaces;
}

Spaces Scopes::searched_by(const Words& qualifiers, const Visible& from, size_t at) const {
  Spaces spaces = from.spaces;
  for (const std::string_view qualifier : qualifiers) {
    const auto& anywhere = from.has_everything ? named_ : aliased_;
    Spaces named = anywhere.contains(qualifier) ? anywhere.at(qualifier) : Spaces();
    code_.spend(spaces.size());
    for (const size_t space : spaces) {
      const auto& children = declarations_.spaces[space].children;
      if (children.contains(qualifier)) named.push_back(children.at(qualifier));
    }
    spaces.clear();
    for (const size_t space : named) add_space(space, at, spaces);
  }
  return spaces;
}

// With its bases.
void Scopes::add_class(std::string_view name, Visible& visible) const {
  size_t next = visible.classes.size();
  code_.spend(1 + next);
  for (append_new(visible.classes, name); next < visible.classes.size() && !visible.has_every_class; ++next) {
    for (const size_t index : types_named(visible.classes[next])) {
      const Declaration& type = declarations_.list[index];
      for (const std::string_view base : type.bases) {
        code_.spend(visible.classes.size() + type.template_parameters.size());
        // A name with no qualifier is not sought in a base that is a template parameter.
        if (has_item(type.template_parameters, base) && !types_.contains(base)) continue;
        append_new(visible.classes, base);
        visible.has_every_class |= !names_a_class(base);
      }
    }
  }
}

bool Scopes::lies_in(size_t space, size_t outer) const {
  for (; space != outer && space != 0; space = declarations_.spaces[space].parent) code_.spend(1);
  return space == outer;
}

// For a definition that may belong to any of them.
void Scopes::add_all_below(size_t space, size_t at, Visible& visible) const {
  visible.has_everything |= !declarations_.spaces[space].is_standard;
  for (size_t inner = space; inner < declarations_.spaces.size() && !visible.has_everything; ++inner) {
    if (lies_in(inner, space)) add_space(inner, at, visible.spaces);
  }
}

// What is defined as `A::f` sees what the inside of A sees.
void Scopes::add_qualifiers(const Declaration& definition, size_t at, Visible& visible) const {
  const Words& qualifiers = definition.name.qualifiers;
  if (qualifiers.empty() || definition.is_friend) return;
  if (is_only_a_namespace(qualifiers.back())) {
    for (const size_t space : searched_by(qualifiers, visible, at)) add_with_parents(space, at, visible.spaces);
    return;
  }
  visible.has_every_class |= !stands_outside_a_class(definition);
  if (!stands_outside_a_class(definition)) add_all_below(definition.space, at, visible);
  add_class(qualifiers.back(), visible);
  for (const size_t index : types_named(qualifiers.back())) {
    const Declaration& type = declarations_.list[index];
    if (type.begin <= definition.begin && lies_in(type.space, definition.space))
      add_class_with_surroundings(type, at, visible);
  }
}

void Scopes::add_class_with_surroundings(const Declaration& type, size_t at, Visible& visible) const {
  for (const Declaration* outer = &type;; outer = &declarations_.list[outer->owner]) {
    add_class(outer->name.last, visible);
    for (const std::string_view name : outer->name.qualifiers) add_class(name, visible);
    if (!outer->is_member()) break;
  }
  add_with_parents(type.space, at, visible.spaces);
}

// What comes into sight anywhere inside the declaration counts for the whole of it.
void Scopes::add_local_scopes(const Declaration& declaration, Visible& visible) const {
  const size_t end = declaration.end;
  for (auto directive = std::ranges::lower_bound(local_directives_, declaration.begin, {}, &Directive::at);
       directive != local_directives_.end() && directive->at < end; ++directive) {
    for (const size_t space : directive->targets) add_space(space, end, visible.spaces);
  }
  // A class inside a function may have any base. What is unclear may define a member of any namespace below its own.
  const bool may_lead_down = declaration.form == Form::unclear && !declaration.is_member();
  bool has_qualifier = false;
  visible.has_every_class |= declaration.form == Form::unclear;
  for (size_t at = std::max(declaration.begin, declaration.name.end); at < end; ++at) {
    visible.has_every_class |= is_one_of(code_[at], {"class", "struct"});
    has_qualifier |= code_[at] == "::";
  }
  if (may_lead_down && has_qualifier) add_all_below(declaration.space, end, visible);
}

Visible Scopes::visible_from(const Declaration& declaration) const {
  Visible visible;
  add_with_parents(declaration.space, declaration.end, visible.spaces);
  for (const Declaration* each = &declaration;; each = &declarations_.list[each->owner]) {
    if (each->form == Form::type) add_class(each->name.last, visible);
    add_qualifiers(*each, declaration.end, visible);
    if (!each->is_member()) break;
  }
  if (declaration.form != Form::type) add_local_scopes(declaration, visible);
  return visible;
}

}  // namespace opsbuild
