// Where C++ could look for a name. Each answer holds at least the scopes in which a compiler would look.
#pragma once

#include <unordered_map>

#include "lean/declarations.hpp"

namespace opsbuild {

using Spaces = std::vector<size_t>;

// What a name with no qualifier can stand for inside one declaration. Classes go by their names.
struct Visible {
  Spaces spaces = {};
  Words classes = {};
  bool has_every_class = false;
  bool has_everything = false;  // every class and every namespace
};

class Scopes {
 public:
  Scopes(const Syntax& code, const Declarations& declarations);

  Visible visible_from(const Declaration& declaration) const;

  // The namespaces in which `a::b::name` is sought, if it stands at that token. There are none if `a::b` is a class.
  Spaces searched_by(const Words& qualifiers, const Visible& from, size_t at) const;
  // Those for `::name`.
  Spaces global(size_t at) const;
  bool is_a_namespace(std::string_view name) const { return named_.contains(name); }
  // Whether no type anywhere has that name too.
  bool is_only_a_namespace(std::string_view name) const {
    return named_.contains(name) && !maybe_types_.contains(name);
  }

  // The indexes of the classes and enums with that name.
  const std::vector<size_t>& types_named(std::string_view name) const;
  // Whether the type that it stands for is sure to be one of those, and not an alias of another.
  bool names_a_class(std::string_view name) const {
    return types_.contains(name) && !declarations_.aliases.contains(name);
  }
  // Whether the declaration's own namespace has declared such a class before it, which then hides all others.
  bool is_declared_beside(const Declaration& declaration, std::string_view type) const;
  bool has_member(size_t type, std::string_view name) const;
  // Whether the name stands for one class alone, which is declared before it is defined.
  bool is_declared_ahead(std::string_view name) const;
  // For a definition such as `void A::f() {}`: whether its last qualifier is sure to name a class, and that it has `f`.
  bool stands_outside_a_class(const Declaration& definition) const;
  bool defines_a_member(const Declaration& definition) const;

 private:
  struct Directive {
    size_t at;
    Spaces targets;
  };

  void find_maybe_types();
  void read_namespace_phrase(size_t at);
  void add_space(size_t space, size_t at, Spaces& spaces) const;
  void add_with_parents(size_t space, size_t at, Spaces& spaces) const;
  void add_class_with_surroundings(const Declaration& type, size_t at, Visible& visible) const;
  void add_local_scopes(const Declaration& declaration, Visible& visible) const;
  void add_class(std::string_view name, Visible& visible) const;
  bool lies_in(size_t space, size_t outer) const;
  void add_all_below(size_t space, size_t at, Visible& visible) const;
  void add_qualifiers(const Declaration& definition, size_t at, Visible& visible) const;

  const Syntax& code_;
  const Declarations& declarations_;
  std::unordered_map<std::string_view, Spaces> named_;    // namespaces, also by their aliases
  std::unordered_map<std::string_view, Spaces> aliased_;  // only by their aliases, each of which counts in every scope
  std::unordered_map<std::string_view, std::vector<size_t>> types_;
  std::unordered_map<size_t, WordSet> members_;     // by the index of their class
  WordSet maybe_types_;                             // names of namespaces that are also used in some other way
  std::vector<std::vector<Directive>> directives_;  // each namespace's `using namespace`
  std::vector<Directive> local_directives_;         // those in functions, in order
};

}  // namespace opsbuild
