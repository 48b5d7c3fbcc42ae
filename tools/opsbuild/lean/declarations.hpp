// Divides a preprocessed file into declarations, and says for each how other code could come to use it.
#pragma once

#include <map>
#include <unordered_set>

#include "lean/syntax.hpp"

namespace opsbuild {

using WordSet = std::unordered_set<std::string_view>;

enum class Form : uint8_t {
  unclear,  // nothing is known of it
  type,     // a class or an enum
  function,
  other,  // such as a variable, an alias or a concept
};

struct Declaration {
  static constexpr size_t kNoClass = static_cast<size_t>(-1);

  size_t begin = 0;  // its tokens, with those of its members
  size_t end = 0;
  size_t space = 0;         // the index of the namespace that it stands in
  size_t owner = kNoClass;  // the index of the class that it stands in. Members follow their class
  size_t members_end = 0;   // the index that follows its last member, or itself

  Form form = Form::other;
  QualifiedName name = {};
  // It is found by any of these. With none it is found without a name, as an operator is, or is part of its class.
  Words names = {};
  size_t parameters = 0;           // the index of a function's "("
  size_t body = 0;                 // the index of its "{", if it has one
  Words template_parameters = {};  // their names
  Words bases = {};                // one that is not a plain name is empty

  bool acts_alone = false;  // it does something by being there, as a variable with an initialiser does
  // It acts alone, is the project's in whole or part, or has a pragma that may bear on later code.
  bool must_stay = false;
  // It is a template of a variable, which is initialised when the library loads if any code at all has named it.
  bool acts_when_named = false;
  bool only_declares = false;  // `class A;` or `using b::A;`
  bool is_virtual = false;
  bool is_explicit = false;
  bool is_friend = false;
  bool is_first_operator = false;  // no other with its sign stands before it in its namespace
  bool has_c_linkage = false;      // then it is the same thing in every namespace

  bool is_member() const { return owner != kNoClass; }
};

// The first is the global one. One that is inline or has no name counts as the one around it.
struct Namespace {
  size_t parent = 0;
  bool is_standard = false;  // it is the standard library's or Thrust's
  std::map<std::string_view, size_t> children = {};
};

struct Declarations {
  std::vector<Declaration> list;
  std::vector<Namespace> spaces = {{}};
  WordSet aliases;  // of types, and the names that an unclear declaration may give to types
  WordSet values;   // variables, static members, concepts, and functions and enumerators that need no qualifier

  // Calls `visit` with the index of each token that is the declaration's own, and not a member's.
  template <typename Visit>
  void for_each_own_token(size_t index, const Visit& visit) const {
    size_t at = list[index].begin;
    for (size_t member = index + 1; member < list[index].members_end; member = list[member].members_end) {
      for (; at < list[member].begin; ++at) visit(at);
      at = list[member].end;
    }
    for (; at < list[index].end; ++at) visit(at);
  }
};

Declarations read_declarations(const Syntax& code);

}  // namespace opsbuild
