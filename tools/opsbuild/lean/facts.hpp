// What the code that is kept does, and what a declaration waits for. lean/reach.cpp matches the two.
#pragma once

#include "lean/scopes.hpp"

namespace opsbuild {

struct Fact {
  enum class Kind : uint8_t {
    sought_in_space,          // `name` is looked up in that namespace
    sought_in_class,          // or in the classes that are named `scope`
    sought_in_any_class,      // as in `x.name` and `T::name`
    sought_by_arguments,      // as in `name(x)`
    sought_anywhere,          // by code whose scope is not known
    used,                     // `name` stands somewhere other than as the name of a declaration
    used_outside_parameters,  // and other than in a function's parameters
    used_in_unclear,          // so an unclear declaration may declare it
    instantiated,             // `name` stands in an explicit instantiation, which makes all the members of a class

    space_has_a_type,  // so that the functions of that namespace may be found by their arguments
    name_is_kept,      // any declaration of `name`
    member_is_kept,    // `name`, of a class that is named `scope`
    type_is_kept,
    type_is_kept_in_space,
    only_declared,  // `name` is a class of which no code gets a value, but it must be declared
    befriended,     // the same, for the one in that namespace

    operator_is_spelt,     // the operator that begins with the sign `name` is not given two plain arguments
    converts_to_anything,  // there is a `template <class T> operator T()`
  };

  Kind kind;
  std::string_view name = {};
  std::string_view scope = {};
  size_t space = 0;

  bool operator==(const Fact&) const = default;

  struct Hash {
    size_t operator()(const Fact& fact) const {
      const std::hash<std::string_view> hash;
      return hash(fact.name) + 31 * (fact.scope.empty() ? fact.space : hash(fact.scope)) +
             1021 * static_cast<size_t>(fact.kind);
    }
  };
};

// Operators are sought under one name, because most expressions may use one and some use one that they do not spell.
// `<<` has a name of its own: it is always spelt, and most classes of the library have one.
inline std::string_view operator_family(const Token& sign) {
  return sign == "<<" ? "<<" : "operator";
}

// A file that has been read.
struct ReadFile {
  explicit ReadFile(const std::vector<Token>& tokens)
      : code(tokens), declarations(read_declarations(code)), scopes(code, declarations) {}

  bool is_in_template(const Declaration& declaration) const {
    for (const Declaration* each = &declaration;; each = &declarations.list[each->owner]) {
      for (size_t at = each->begin; at < each->name.last_at; ++at) {
        if (code[at] == "template" && code[at + 2] != ">") return true;
      }
      if (!each->is_member()) return false;
    }
  }

  const Syntax code;
  const Declarations declarations;
  const Scopes scopes;
};

// Whether code that is kept could call a function. A virtual one is kept even if none could.
enum class Callers : uint8_t { some, none };

// All that follows from keeping the declaration with that index, up to the token `end`. Lookups of words that `matter`
// lacks are left out.
std::vector<Fact> facts_of(size_t index, size_t end, const ReadFile& file, const WordSet& matter, Callers callers);

// They are met if one fact of each list holds.
using Conditions = std::vector<std::vector<Fact>>;

// Other code can use the declaration only if these are met.
Conditions conditions_of(size_t index, const ReadFile& file);

}  // namespace opsbuild
