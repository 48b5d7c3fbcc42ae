// `facts_of`: which names a declaration looks up, and where.
#include <utility>

#include "lean/facts.hpp"
#include "support/text.hpp"

namespace opsbuild {
namespace {

class UseReader {
 public:
  UseReader(size_t index, const ReadFile& file, const WordSet& matter, Callers callers)
      : index_(index),
        file_(file),
        code_(file.code),
        all_(file.declarations.list),
        matter_(matter),
        callers_(callers),
        self_(all_[index]),
        visible_(file.scopes.visible_from(self_)) {}

  std::vector<Fact> read(size_t end) {
    // `Scopes` has read the aliases of namespaces, and each `using namespace`.
    if (code_[self_.begin + (code_[self_.begin] == "using" ? 1 : 0)] == "namespace") return {};
    seek_in(visible_.spaces, "operator");
    announce();
    if (self_.parameters != 0) read_parameter_names();
    file_.declarations.for_each_own_token(index_, [&](size_t at) {
      if (at < end) read_token(at);
    });
    return std::move(facts_);
  }

 private:
  void add(const Fact& fact) {
    code_.spend(1);
    facts_.push_back(fact);
  }

  void seek_in(const Spaces& spaces, std::string_view name) {
    for (const size_t space : spaces) add({.kind = Fact::Kind::sought_in_space, .name = name, .space = space});
  }

  // What follows from the declaration's being there.
  void announce() {
    const std::string_view name = self_.name.last;
    if (self_.form == Form::type) {
      add({Fact::Kind::type_is_kept, name});
      add({.kind = Fact::Kind::type_is_kept_in_space, .name = name, .space = self_.space});
    }
    if (self_.form == Form::type || self_.form == Form::unclear) announce_a_type();
    if (self_.is_virtual) add({Fact::Kind::sought_in_any_class, name});  // an override need not say that it is one
    add({Fact::Kind::name_is_kept, name});
    if (self_.is_member()) add({Fact::Kind::member_is_kept, name, all_[self_.owner].name.last});
  }

  // A lambda or a local class counts too. A function may return it, and it belongs to the function's namespace.
  void announce_a_type() { add({.kind = Fact::Kind::space_has_a_type, .space = self_.space}); }

  void read_parameter_names() {
    for (const size_t item : code_.items_of(self_.parameters)) {
      size_t at = code_.after_attributes(item);
      while (is_one_of(code_[at], {"const", "volatile", "typename", "this"}) || is_class_key(code_[at])) ++at;
      at = code_.name_at(at).end;
      while (is_one_of(code_[at], {"const", "*", "&", "&&"})) ++at;
      if (code_[at].is_word() && is_one_of(code_[at + 1], {",", ")", "="})) parameters_[code_[at].text] = at;
    }
  }

  void read_token(size_t at) {
    const Token& token = code_[at];
    if (token.kind == TokenKind::sign) {
      if (token == "<<" && !std::exchange(has_shift_, true)) seek_in(visible_.spaces, operator_family(token));
      if (token == "[" && code_[at + 1] != "[" && code_[at - 1] != "[") announce_a_type();
      has_arguments_ |= is_one_of(token, {"<", "("}) || (token == "{" && is_in_body_);
      is_in_body_ |= token == "{" && token.closer + (self_.form == Form::type ? 2 : 1) == self_.end;
    } else if (token.kind == TokenKind::pragma) {
      read_pragma(token);
    } else if (token.is_word()) {
      if (self_.form == Form::unclear) read_unclear_word(at);
      may_redeclare_ |= is_in_body_ && (token == "using" || is_class_key(token));
      if (token == "operator") read_operator(at);
      if (matter_.contains(token.text)) read_word(at);
      // `struct A* a;` may be the only declaration of A.
      if (is_class_key(token) && is_one_of(code_[at + 2], {"*", "&"}))
        add({Fact::Kind::type_is_kept, code_[at + 1].text});
      if (is_class_key(token) && !is_one_of(code_[at - 1], {"<", ","})) announce_a_type();
    }
  }

  // Those for loops and for OpenMP may hold expressions.
  void read_pragma(const Token& pragma) {
    if (!is_local_pragma(pragma) && !pragma.text.starts_with("#pragma omp")) return;
    for (const std::string_view word : words_of_pragma(pragma.text)) {
      add({Fact::Kind::sought_anywhere, word});
      add({Fact::Kind::used, word});
    }
  }

  void read_unclear_word(size_t at) {
    const std::string_view word = code_[at].text;
    if (word == "template") {
      has_template_ = true;
      is_instantiation_ |= code_[at + 1] != "<" && !is_one_of(code_[at - 1], {"::", ".", "->"});
    }
    if (is_instantiation_) add({Fact::Kind::instantiated, word});
    if (matter_.contains(word)) add({Fact::Kind::used_in_unclear, word});
  }

  void read_operator(size_t at) {
    const Token& sign = code_[at + 1];
    if (code_[at - 1] == "::")
      seek_in(file_.scopes.searched_by(qualifiers_before(at - 1), visible_, at), operator_family(sign));
    if (converts_to_anything(at)) add({Fact::Kind::converts_to_anything});
    const bool is_declared = at == self_.name.last_at || (code_[self_.begin] == "using" && self_.names.empty());
    if (sign.kind == TokenKind::sign && !is_declared && !is_one_of(code_[at - 1], {".", "->"}) && !is_plain_call(at))
      add({Fact::Kind::operator_is_spelt, sign.text});
  }

  // Whether that operator is called with no template arguments and no list in braces. Its address may be taken if not.
  bool is_plain_call(size_t at) const {
    size_t list = at + 2;
    if (is_one_of(code_[list], {"=", ">", ">="})) ++list;  // the rest of its sign
    return code_[list] == "(" &&
           std::ranges::none_of(code_.items_of(list), [&](size_t item) { return code_[item] == "{"; });
  }

  // Whether it may be the template of a conversion that takes on whatever class is wanted. A pointer is no class.
  bool converts_to_anything(size_t at) const {
    const bool is_template = self_.form == Form::unclear
                                 ? has_template_
                                 : self_.is_member() && at == self_.name.last_at && !self_.template_parameters.empty();
    // Those of the standard library make only its own kinds of type.
    if (!is_template || self_.is_explicit || file_.declarations.spaces[self_.space].is_standard) return false;
    if (is_only_for_integers()) return false;
    size_t start = at + 1;
    while (is_one_of(code_[start], {"const", "volatile"})) ++start;
    const QualifiedName target = code_.name_at(start);
    if (target.last.empty() || is_one_of(code_[start], {"new", "delete"}) || code_[target.end] == "*") return false;
    code_.spend(self_.template_parameters.size());
    if (has_item(self_.template_parameters, target.last)) return true;
    // An alias such as `Same<T>` may stand for T itself.
    return self_.form == Form::unclear ? !is_type_keyword(code_[start])
                                       : target.arguments != 0 && !file_.scopes.names_a_class(target.last);
  }

  // pybind11's `int_` has one with `enable_if_t<std::is_integral<T>::value, int> = 0`.
  bool is_only_for_integers() const {
    constexpr std::string_view kTest[] = {"enable_if_t", "<",  "std",   "::", "is_integral", "<", "T",
                                          ">",           "::", "value", ","};
    const size_t name = self_.name.last_at;
    if (code_[name + 1] != "T" || self_.form != Form::function) return false;
    for (size_t start = self_.begin; start < name; ++start) {
      size_t at = start;
      if (std::ranges::all_of(kTest, [&](std::string_view text) { return code_[at++] == text; })) return true;
    }
    return false;
  }

  // From the last "::". A keyword may stand before the first, as in `return ::a::b`.
  Words qualifiers_before(size_t at) const {
    Words qualifiers;
    for (; code_[at] == "::" && code_[at - 1].is_word(); at -= 2) qualifiers.push_back(code_[at - 1].text);
    if (!qualifiers.empty() && !file_.scopes.is_a_namespace(qualifiers.back())) qualifiers.pop_back();
    std::ranges::reverse(qualifiers);
    return qualifiers;
  }

  void read_word(size_t at) {
    const std::string_view name = code_[at].text;
    if (at == self_.name.last_at && !self_.is_friend && read_own_name(name)) return;
    if (self_.is_friend && at + 2 == self_.end && read_friend_class(at)) return;
    if (needs_no_definition(at)) return add({Fact::Kind::only_declared, name});
    if (is_scoped_enumerator(at)) return;
    add({Fact::Kind::used, name});
    if (at < self_.parameters || self_.parameters == 0 || at > code_[self_.parameters].closer)
      add({Fact::Kind::used_outside_parameters, name});

    const size_t before = at - (is_one_of(code_[at - 1], {"template", "~"}) ? 2 : 1);
    if (code_[before] == "::") {
      read_qualified(at, before);
    } else if ((code_[before] == "." && code_[before - 1] != ".") || code_[before] == "->") {
      add({Fact::Kind::sought_in_any_class, name});
      if (before != at - 1 || may_be_type_after_access(at)) read_unqualified(at);
    } else {
      if (code_[before] == "operator") add({Fact::Kind::sought_in_any_class, name});  // `x.operator T()`
      read_unqualified(at);
    }
  }

  void read_qualified(size_t at, size_t colons) {
    const std::string_view name = code_[at].text;
    const Words qualifiers = qualifiers_before(colons);
    if (!qualifiers.empty()) seek_in(file_.scopes.searched_by(qualifiers, visible_, self_.end), name);
    if (file_.scopes.is_only_a_namespace(code_[colons - 1].text)) return;
    // What stands before the colons may be a class, or no qualifier at all.
    seek_in(file_.scopes.global(self_.end), name);
    add({Fact::Kind::sought_in_any_class, name});
    if (colons != at - 1) read_unqualified(at);  // the name in `A::~B` is also sought where A is
  }

  // A base class may be named after "." and "->". And "->" may lead to a result type, such as `A` or `A (*)(int)`.
  bool may_be_type_after_access(size_t at) const {
    if (is_one_of(code_[at + 1], {"::", "<"})) return true;
    return code_[at - 1] == "->" &&
           (code_[at + 1] != "(" || is_one_of(code_[code_[at + 1].closer - 1], {"*", "&", "&&"}));
  }

  void read_unqualified(size_t at) {
    const std::string_view name = code_[at].text;
    if (visible_.has_every_class) add({Fact::Kind::sought_in_any_class, name});
    if (is_parameter(at)) return;
    if (calls_own_member(at)) return add({Fact::Kind::sought_in_class, name, all_[self_.owner].name.last});
    if (sought_.insert(name).second) {
      if (visible_.has_everything) add({Fact::Kind::sought_anywhere, name});
      seek_in(visible_.spaces, name);
      for (const std::string_view type : visible_.classes) add({Fact::Kind::sought_in_class, name, type});
    }
    const bool is_launched = code_[at + 1] == "<<" && code_[at + 2] == "<";
    const bool has_arguments = may_call_template(at + 1) || (code_[at + 1] == "(" && code_[at + 2] != ")");
    if (is_launched || has_arguments) add({Fact::Kind::sought_by_arguments, name});
  }

  // Whether template arguments may begin there, and a call's arguments follow them.
  bool may_call_template(size_t at) const {
    if (code_[at] != "<") return false;
    while (!is_one_of(code_[at], {";", ")", "]", "}"}) && !(code_[at] == ">" && is_one_of(code_[at + 1], {"(", "<<"})))
      at = code_.after_item(at);
    return code_[at] == ">";
  }

  // A member hides all else, and then no function is sought by its arguments. That is sure only in a body and in a
  // constructor's initialisers, unless the name is declared again there. No declared name follows one of these signs.
  bool calls_own_member(size_t at) const {
    const bool is_initialiser = self_.parameters != 0 && at > code_[self_.parameters].closer && self_.is_member() &&
                                self_.name.last == all_[self_.owner].name.last;
    return (is_in_body_ || is_initialiser) && !may_redeclare_ && code_[at + 1] == "(" &&
           is_one_of(code_[at - 1], {"{", "}", ";", "(", "=", "!", "?", ":", "||", "return"}) &&
           file_.scopes.has_member(self_.owner, code_[at].text);
  }

  // A parameter's name hides all else of that name in the rest of its function, except where only a type could stand.
  bool is_parameter(size_t at) const {
    const auto parameter = parameters_.find(code_[at].text);
    return parameter != parameters_.end() && parameter->second <= at && !is_class_key(code_[at - 1]) &&
           !is_one_of(code_[at + 1], {"::", "("});
  }

  // It is declared there, not used. After a further bracket a comma may part arguments instead.
  bool is_scoped_enumerator(size_t at) const {
    return code_[self_.begin] == "enum" && self_.form == Form::type && self_.names.size() == 1 && !has_arguments_ &&
           is_one_of(code_[at - 1], {"{", ","}) && is_one_of(code_[at + 1], {"}", ",", "="});
  }

  // A declaration's own name needs only the other declarations of the same thing. False if its scope is not known.
  bool read_own_name(std::string_view name) {
    if (!self_.name.qualifiers.empty()) {
      if (!file_.scopes.defines_a_member(self_)) return false;
      add({Fact::Kind::sought_in_class, name, self_.name.qualifiers.back()});
    } else if (self_.is_member()) {
      add({Fact::Kind::sought_in_class, name, all_[self_.owner].name.last});
    } else {
      seek_in({self_.space}, name);
    }
    return code_[self_.name.last_at - 1] != "::" || !self_.name.qualifiers.empty();
  }

  // To befriend a class is not to use it. `friend class B;` declares B itself if need be, and `friend class a::B;`
  // needs only B's first declaration. False if that is its definition, or if B may be a nested class.
  bool read_friend_class(size_t at) {
    const std::vector<size_t>& types = file_.scopes.types_named(code_[at].text);
    if (is_class_key(code_[at - 1])) {
      return file_.scopes.is_declared_beside(self_, code_[at].text) &&
             std::ranges::none_of(types, [&](size_t type) { return all_[type].is_member(); });
    }
    if (code_[at - 1] != "::" || !file_.scopes.is_only_a_namespace(code_[at - 2].text)) return false;
    const Spaces spaces = file_.scopes.searched_by(qualifiers_before(at - 1), visible_, at);
    code_.spend(types.size() * spaces.size());
    const auto first = std::ranges::find_if(types, [&](size_t type) { return has_item(spaces, all_[type].space); });
    if (first == types.end() || !all_[*first].only_declares || all_[*first].is_member()) return false;
    add({.kind = Fact::Kind::befriended, .name = code_[at].text, .space = all_[*first].space});
    return true;
  }

  // Whether it is a class that a function without callers takes by reference or pointer, and does not touch.
  bool needs_no_definition(size_t at) const {
    if (callers_ == Callers::some || !is_one_of(code_[at + 1], {"&", "*"})) return false;
    size_t item = self_.parameters + 1;
    while (item < at) item = code_.after_item(item);
    const Token& parameter = code_[at + 2];
    if (item != at || at > code_[self_.parameters].closer ||
        !is_one_of(code_[at + (parameter.is_word() ? 3 : 2)], {",", ")"}))
      return false;
    for (size_t later = at + 3; parameter.is_word() && later < self_.end; ++later) {
      if (code_[later] == parameter.text) return false;
    }
    return file_.scopes.is_declared_ahead(code_[at].text);
  }

  size_t index_;
  const ReadFile& file_;
  const Syntax& code_;
  const std::vector<Declaration>& all_;
  const WordSet& matter_;
  Callers callers_;
  const Declaration& self_;
  Visible visible_;
  std::unordered_map<std::string_view, size_t> parameters_;  // the index of each one's name
  std::vector<Fact> facts_;

  // These tell of the tokens that have been read so far.
  WordSet sought_;  // with no qualifier
  bool has_shift_ = false;
  bool is_in_body_ = false;     // of a function, a class or an enum
  bool may_redeclare_ = false;  // the body has a `using` or a class
  bool has_arguments_ = false;  // a "<", a "(", or a "{" inside the body
  bool has_template_ = false;
  bool is_instantiation_ = false;
};

}  // namespace

std::vector<Fact> facts_of(size_t index, size_t end, const ReadFile& file, const WordSet& matter, Callers callers) {
  return UseReader(index, file, matter, callers).read(end);
}

}  // namespace opsbuild
