// `facts_of`: which names a declaration looks up, and where.
#include <utility>
#include "lean/facts.hpp"
#include "support/text.hpp"

namespace opsbuild {
namespace {

// After these a word is used. After any other word it is declared.
bool leads_to_a_use(const Token& token) {
  return is_one_of(token, {"return",    "new",       "delete",       "throw",    "else",      "do",        "case",
                           "goto",      "sizeof",    "const",        "volatile", "typename",  "template",  "struct",
                           "class",     "enum",      "union",        "using",    "namespace", "operator",  "static",
                           "constexpr", "inline",    "extern",       "typedef",  "friend",    "virtual",   "explicit",
                           "mutable",   "register",  "thread_local", "public",   "private",   "protected", "requires",
                           "consteval", "constinit", "co_return",    "co_await", "co_yield",  "not",       "and",
                           "or",        "xor",       "bitand",       "bitor",    "compl",     "not_eq",    "and_eq",
                           "or_eq",     "xor_eq"}) ||
         token.text.starts_with("__");
}

class UseReader {
 public:
  UseReader(size_t index, const ReadFile& file, const WordSet& matter)
      : index_(index),
        file_(file),
        code_(file.code),
        matter_(matter),
        self_(file.declarations.list[index]),
        visible_(file.scopes.visible_from(self_)) {}

  std::vector<Fact> read() {
    if (code_[self_.begin] == "namespace" || code_[self_.begin + 1] == "namespace") return {};  // see Scopes
    seek_in(visible_.spaces, "operator");  // any expression may use one
    announce();
    if (self_.parameters != 0) read_parameters();
    bool shifts = false;
    const bool is_instantiation = self_.form == Form::unclear && code_[self_.begin] == "template";
    file_.for_each_own_token(index_, [&](size_t at) {
      while (!brackets_.empty() && brackets_.back() <= at) brackets_.pop_back();
      if (code_[at].closer != 0) brackets_.push_back(code_[at].closer);
      if (code_[at] == "<<" && !std::exchange(shifts, true)) seek_in(visible_.spaces, "<<");
      if (!code_[at].is_word()) return;
      if (is_instantiation) add({Fact::Kind::instantiated, code_[at].text});
      has_using_ |= at > self_.name.last_at && is_one_of(code_[at], {"using", "struct", "class"});
      if (code_[at] == "operator") read_operator(at);
      if (matter_.contains(code_[at].text)) read_word(at);
    });
    return std::move(facts_);
  }

 private:
  void add(const Fact& fact) { facts_.push_back(fact); }

  void seek_in(const Spaces& spaces, std::string_view name) {
    for (const size_t space : spaces) add({.kind = Fact::Kind::sought_in_space, .name = name, .space = space});
  }

  void announce() {
    const std::string_view name = self_.name.last;
    if (self_.form == Form::type) {
      add({Fact::Kind::type_is_kept, name});
      add({.kind = Fact::Kind::type_is_kept_in_space, .name = name, .space = self_.space});
    }
    if (self_.form == Form::type || self_.form == Form::unclear)
      add({.kind = Fact::Kind::space_has_a_type, .space = self_.space});
    if (self_.is_virtual) add({Fact::Kind::sought_in_any_class, name});  // an override need not say that it is one
    add({Fact::Kind::name_is_kept, name});
    if (self_.is_member()) add({Fact::Kind::member_is_kept, name, file_.declarations.list[self_.owner].name.last});
  }

  // A parameter's name hides all else of that name in the rest of its function.
  void read_parameters() {
    for (const size_t item : code_.items_of(self_.parameters)) {
      size_t at = code_.after_attributes(item);
      while (is_one_of(code_[at], {"const", "typename"})) ++at;
      at = code_.name_at(at).end;
      while (is_one_of(code_[at], {"const", "*", "&", "&&"})) ++at;
      if (code_[at].is_word() && is_one_of(code_[at + 1], {",", ")", "="})) locals_[code_[at].text] = {at, self_.end};
    }
  }

  void read_operator(size_t at) {
    if (code_[at - 1] == "::")
      seek_in(file_.scopes.searched_by(qualifiers_before(at - 1), visible_, at),
              code_[at + 1] == "<<" ? "<<" : "operator");
    const size_t target = at + (code_[at + 1] == "const" ? 2 : 1);
    // Those of the standard library make only its own kinds of type.
    if (at != self_.name.last_at || self_.is_explicit || file_.declarations.spaces[self_.space].is_standard ||
        !(has_item(self_.template_words, code_[target].text) || code_[target] == "auto"))
      return;
    const Words& words = self_.template_words;
    if (code_[target + 1] == "*" || (has_item(words, "is_integral") && !has_item(words, "!"))) return;
    add({Fact::Kind::converts_to_anything});
    if (code_[target + 1] != "(") add({Fact::Kind::converts_to_any_reference});
  }

  // From the last "::". A keyword may stand before the first, as in `return ::a::b`.
  Words qualifiers_before(size_t at) const {
    Words qualifiers;
    for (; code_[at] == "::" && code_[at - 1].is_word(); at -= 2) qualifiers.push_back(code_[at - 1].text);
    if (!qualifiers.empty() && !file_.scopes.is_a_namespace(qualifiers.back())) qualifiers.pop_back();
    std::ranges::reverse(qualifiers);
    return qualifiers;
  }

  // `friend class a::B;` needs only B's first declaration. False if that is its definition.
  bool read_friend(size_t at) {
    const std::vector<Declaration>& all = file_.declarations.list;
    const Spaces spaces =
        code_[at - 1] == "::" ? file_.scopes.searched_by(qualifiers_before(at - 1), visible_, at) : Spaces();
    const std::vector<size_t>& types = file_.scopes.types_named(code_[at].text);
    const auto first = std::ranges::find_if(types, [&](size_t type) { return has_item(spaces, all[type].space); });
    if (first == types.end() || !all[*first].only_declares || all[*first].is_member() ||
        !file_.scopes.is_only_a_namespace(code_[at - 2].text))
      return false;
    add({.kind = Fact::Kind::befriended, .name = code_[at].text, .space = all[*first].space});
    return true;
  }

  // A virtual function is kept although it may never be called, and this is a class that it takes by reference and does
  // not use. A call that needs the definition would not compile, as there is no overload to turn to.
  bool needs_no_definition(size_t at) const {
    if (!self_.is_virtual || at < self_.parameters || at > code_[self_.parameters].closer || brackets_.size() != 1 ||
        !is_one_of(code_[at + 1], {"&", "*"}) || file_.scopes.count_members(self_.owner, self_.name.last) != 1)
      return false;
    const Token& parameter = code_[at + 2];
    if (!is_one_of(code_[at + (parameter.is_word() ? 3 : 2)], {",", ")"})) return false;
    for (size_t later = at + 3; parameter.is_word() && later < self_.end; ++later) {
      if (code_[later] == parameter.text) return false;
    }
    return file_.scopes.is_declared_ahead(code_[at].text);
  }

  // Then an argument can become a value of a class that no code names.
  bool is_called_loosely(size_t at) const {
    if (code_[at + 1] == "<") return true;
    while (code_[at + 1] == ")") ++at;
    return code_[at + 1] == "(" &&
           std::ranges::any_of(code_.items_of(at + 1), [&](size_t item) { return code_[item] == "{"; });
  }

  bool is_enumerator(size_t at) const {
    return code_[self_.begin] == "enum" && brackets_.size() == 1 && is_one_of(code_[at - 1], {"{", ","}) &&
           is_one_of(code_[at + 1], {"}", ",", "="});
  }

  bool is_local(size_t at) {
    const Token& before = code_[at - 1];
    if (code_[at + 1] == "::" || is_one_of(before, {"struct", "class", "enum", "union"})) return false;
    if (const auto local = locals_.find(code_[at].text);
        local != locals_.end() && local->second.first <= at && at < local->second.second)
      return true;
    if (brackets_.empty() || self_.form != Form::function) return false;
    const auto is_a_type = [](const Token& token) { return token.is_word() && !leads_to_a_use(token); };
    const bool follows_sign = is_one_of(before, {"&", "*", "&&"}) && (is_a_type(code_[at - 2]) || code_[at - 2] == ">");
    const bool is_declared = is_a_type(before)      ? is_one_of(code_[at + 1], {"=", ";", ":", "{"})
                             : code_[at + 1] == ":" ? follows_sign && code_[at - 2] == "auto"
                                                    : follows_sign && code_[at + 1] == "=";
    if (!is_declared) return false;
    locals_[code_[at].text] = {at, brackets_.back()};
    return true;
  }

  void read_word(size_t at) {
    const std::string_view name = code_[at].text;
    if (at == self_.name.last_at && !self_.is_friend && read_own_name(name)) return;
    if (self_.is_friend && at + 2 == self_.end && read_friend(at)) return;
    if (needs_no_definition(at)) {
      const size_t space = file_.declarations.list[file_.scopes.types_named(name)[0]].space;
      for (const Fact::Kind kind : {Fact::Kind::only_declared, Fact::Kind::type_is_kept}) add({kind, name});
      return add({.kind = Fact::Kind::type_is_kept_in_space, .name = name, .space = space});
    }
    if (is_called_loosely(at)) add({Fact::Kind::called_loosely, name});
    const size_t before = at - (is_one_of(code_[at - 1], {"template", "~"}) ? 2 : 1);
    if (code_[before] == "::") {
      const Words qualifiers = qualifiers_before(before);
      if (!qualifiers.empty()) seek_in(file_.scopes.searched_by(qualifiers, visible_, self_.end), name);
      if (file_.scopes.is_only_a_namespace(code_[before - 1].text)) return;
      seek_in(file_.scopes.global(self_.end), name);
      add({Fact::Kind::sought_in_any_class, name});
      if (before == at - 1) return;
    } else if ((code_[before] == "." && code_[before - 1] != ".") || code_[before] == "->") {
      add({Fact::Kind::sought_in_any_class, name});
      // A base class or a destructor may be named there, and "->" may lead to a function's result type.
      const bool may_be_type =
          before != at - 1 || is_one_of(code_[at + 1], {"::", "<"}) || (code_[before] == "->" && code_[at + 1] != "(");
      if (!may_be_type) return;
    } else if (is_local(at) || (is_enumerator(at) && self_.names.size() == 1)) {
      return;
    }
    // A member hides all else, and then no function is sought by its arguments.
    if (code_[at + 1] == "(" && before == at - 1 && !is_one_of(code_[before], {"->", "struct"}) && !has_using_ &&
        file_.scopes.count_members(self_.owner, name) > 0)
      return add({Fact::Kind::sought_in_class, name, file_.declarations.list[self_.owner].name.last});
    if (visible_.has_everything) add({Fact::Kind::sought_anywhere, name});
    seek_in(visible_.spaces, name);
    if (visible_.has_every_class) add({Fact::Kind::sought_in_any_class, name});
    for (const std::string_view type : visible_.classes) add({Fact::Kind::sought_in_class, name, type});
    if (is_one_of(code_[at + 1], {"(", "<"})) add({Fact::Kind::sought_by_arguments, name});
  }

  // It only needs the other declarations of the same thing. False if its scope is not known.
  bool read_own_name(std::string_view name) {
    if (!self_.name.qualifiers.empty()) {
      const std::string_view scope = self_.name.qualifiers.back();
      if (!file_.scopes.defines_a_member(self_)) return false;
      add({Fact::Kind::sought_in_class, name, scope});
    } else if (self_.is_member()) {
      add({Fact::Kind::sought_in_class, name, file_.declarations.list[self_.owner].name.last});
    } else {
      seek_in({self_.space}, name);
    }
    return code_[self_.name.last_at - 1] != "::" || !self_.name.qualifiers.empty();
  }

  size_t index_;
  const ReadFile& file_;
  const Syntax& code_;
  const WordSet& matter_;
  const Declaration& self_;
  Visible visible_;
  bool has_using_ = false;                                                  // so far
  std::vector<size_t> brackets_;                                            // where those end that are open
  std::unordered_map<std::string_view, std::pair<size_t, size_t>> locals_;  // from where to where each is in scope
  std::vector<Fact> facts_;
};

}  // namespace

std::vector<Fact> facts_of(size_t index, const ReadFile& file, const WordSet& matter) {
  return UseReader(index, file, matter).read();
}

}  // namespace opsbuild
