#include "lean/declarations.hpp"

#include <set>
#include <tuple>
#include <utility>

#include "lean/earlier_names.hpp"
#include "lean/plain_data.hpp"

namespace opsbuild {
namespace {

// What a declaration stands in.
struct Surroundings {
  size_t space = 0;
  size_t owner = Declaration::kNoClass;
  std::string_view class_name = {};
  bool is_template = false;
  bool is_private = false;  // in a namespace with no name
  bool is_c = false;        // in `extern "C"`

  bool is_class() const { return owner != Declaration::kNoClass; }
};

// What a declaration says before its name.
struct Head {
  bool is_template = false;  // with parameters, and so not a full specialisation
  bool is_inline = false;
  bool is_static = false;
  bool is_constant = false;
  bool is_extern = false;
  bool is_typedef = false;
  bool is_void = false;           // so it is no variable
  bool is_instantiation = false;  // `extern template`
  bool has_type = false;          // a constructor has none
};

class DeclarationReader {
 public:
  explicit DeclarationReader(const Syntax& code) : code_(code), plain_data_(code) {}

  Declarations read() {
    result_.list.reserve(code_.size() / 16);
    read_scope(0, code_.size(), {});
    for (size_t index = 0; index < result_.list.size(); ++index) result_.list[index].must_stay = must_stay(index);
    return std::move(result_);
  }

 private:
  bool must_stay(size_t index) const {
    bool stays = result_.list[index].acts_alone;
    result_.for_each_own_token(index, [&](size_t at) {
      const Token& token = code_[at];
      stays |= !token.is_in_library || (token.kind == TokenKind::pragma && !is_local_pragma(token));
    });
    return stays;
  }

  void read_scope(size_t at, size_t end, const Surroundings& around) {
    while (at < end) {
      if (around.is_class() && is_one_of(code_[at], {"public", "protected", "private"})) {
        at += 2;
      } else if (code_[at] == ";") {
        ++at;
      } else if (const size_t after = around.is_class() ? at : read_namespace(at, around); after != at) {
        at = after;
      } else {
        at = add_declaration(at, end, around);
      }
    }
  }

  // Also reads `extern "C" {`. Returns `start` if neither begins there.
  size_t read_namespace(size_t start, const Surroundings& around) {
    size_t at = start;
    while (code_[at].kind == TokenKind::pragma) ++at;
    const bool is_linkage = code_[at] == "extern" && code_[at + 1].kind == TokenKind::literal;
    bool is_inline = code_[at] == "inline";
    if (!is_linkage && code_[at + (is_inline ? 1 : 0)] != "namespace") return start;
    Surroundings inner = around;
    at = code_.after_attributes(at + (is_linkage || is_inline ? 2 : 1));
    if (!is_linkage && code_[at + 1] == "=") return start;
    if (is_linkage) inner.is_c = code_[at - 1] == "\"C\"";
    inner.is_private |= !is_linkage && code_[at] == "{";
    for (; !is_linkage && (code_[at].is_word() || code_[at] == "::"); at = code_.after_attributes(at + 1)) {
      is_inline |= code_[at] == "inline";
      if (is_one_of(code_[at], {"::", "inline"})) continue;
      earlier_.spaces.insert(code_[at].text);
      // The name of an inline namespace leads back to the one around it.
      const size_t outer = inner.space;
      const size_t fresh = std::exchange(is_inline, false) ? outer : result_.spaces.size();
      inner.space = result_.spaces[outer].children.try_emplace(code_[at].text, fresh).first->second;
      const bool is_standard = is_one_of(code_[at], {"std", "thrust"}) || code_[at].text.starts_with("__gnu_") ||
                               result_.spaces[outer].is_standard;
      if (inner.space == result_.spaces.size()) result_.spaces.push_back({outer, is_standard});
    }
    if (code_[at] != "{") return start;
    read_scope(at + 1, code_[at].closer, inner);
    return code_.after_item(at);
  }

  size_t add_declaration(size_t start, size_t scope_end, const Surroundings& around) {
    const size_t index = result_.list.size();
    result_.list.emplace_back();
    const Declaration blank{.begin = start, .space = around.space, .owner = around.owner, .has_c_linkage = around.is_c};
    Declaration found = blank;
    size_t at = start;
    while (code_[at].kind == TokenKind::pragma) ++at;
    found.end = at == scope_end ? at : read_declaration(at, around, found);
    if (found.end > scope_end) {
      result_.list.resize(index + 1);
      found = blank;
      read_unclear(around, found);
    }
    if (around.is_c) plain_data_.add_c_type(found);
    found.members_end = result_.list.size();
    return (result_.list[index] = std::move(found)).end;
  }

  // It stays, with all up to the next ";". A member stays only with its class, unless it may have an initialiser.
  void read_unclear(const Surroundings& around, Declaration& found) {
    found.form = Form::unclear;
    found.end = std::max(found.begin + 1, code_.after_statement(found.begin));
    bool is_static = false;
    bool is_inline = false;
    bool is_typedef = false;
    for (size_t at = found.begin; at < found.end; at = is_typedef ? at + 1 : code_.after_item(at)) {
      is_static |= code_[at] == "static";
      is_inline |= code_[at] == "inline";
      is_typedef |= code_[at] == "typedef";
      if (!code_[at].is_word()) continue;
      const bool may_name_a_type = is_class_key(code_[at - 1]) || is_one_of(code_[at + 1], {";", ",", "{", ":"}) ||
                                   (is_typedef && is_one_of(code_[at + 1], {")", "(", "["}));
      if (may_name_a_type) result_.aliases.insert(code_[at].text);
    }
    if (!around.is_class() || (is_static && is_inline))
      (around.is_template ? found.acts_when_named : found.acts_alone) = true;
  }

  // Any number of `template <...>`, or none. A parameter's name stands after its kind, and before ",", ">" or "=".
  size_t read_template_heads(size_t at, Head& head, Declaration& found) const {
    while (code_[at] == "template" && code_[at + 1] == "<") {
      const size_t end = code_.after_angles(at + 1);
      if (end == Syntax::kUnclear) return end;
      head.is_template |= end > at + 3;
      for (; at < end; ++at) {
        if (code_[at].is_word() && is_one_of(code_[at + 1], {",", ">", "="}) &&
            !is_one_of(code_[at - 1], {"<", ",", "=", "::", "const"}))
          found.template_parameters.push_back(code_[at].text);
      }
      if (code_[at] == "requires") at = code_.after_constraint(at);
    }
    return at;
  }

  // Returns its end, or `kUnclear`.
  size_t read_declaration(size_t at, const Surroundings& around, Declaration& found) {
    Head head{.is_template = around.is_template};
    at = read_template_heads(code_[at] == "__extension__" ? at + 1 : at, head, found);
    if (is_one_of(code_[at], {"public", "protected", "private"})) return Syntax::kUnclear;  // after a pragma
    if (code_[at] == "static_assert") return code_.after_statement(at);
    if (is_one_of(code_[at], {"using", "concept", "namespace"})) return read_alias(at, found);
    return read_up_to_name(at, head, around, found);
  }

  // What is declared has the last name before the first sign that cannot be part of a type.
  size_t read_up_to_name(size_t at, Head& head, const Surroundings& around, Declaration& found) {
    for (QualifiedName name;;) {
      at = read_attributes(at, head, found);
      const Token& token = code_[at];
      if (read_specifier(token, head, found)) {
        const bool is_conditional = token == "explicit" && code_[at + 1] == "(";
        found.is_explicit &= !is_conditional;
        found.has_c_linkage |= code_[at + 1] == "\"C\"";
        at = code_.after_item(is_conditional || code_[at + 1].kind == TokenKind::literal ? at + 1 : at);
      } else if (is_one_of(token, {"decltype", "__decltype", "__typeof__", "__typeof", "typeof"})) {
        at = code_.after_item(at + 1);
        head.has_type = true;
        name = {};
      } else if (is_class_key(token) && !found.is_friend) {
        if (const size_t end = read_type(at, head, around, found); end != at) return end;
        ++at;
      } else if (is_type_keyword(token) || is_one_of(token, {"*", "&", "&&", "~"})) {
        head.is_void = token == "void" && !head.has_type;
        head.has_type = true;
        name = {};
        ++at;
      } else if (token == "template") {
        // An explicit instantiation makes code, unless it is `extern`. Then it only matters if its template is used.
        if (!head.is_extern) return Syntax::kUnclear;
        head.is_instantiation = true;
        ++at;
      } else if (token.is_word() || token == "::") {
        head.has_type |= !name.last.empty() && name.last != "mutable";
        name = code_.name_at(at);
        if (name.last.empty()) return Syntax::kUnclear;
        at = name.end;
        if (name.last == "operator") return read_function(code_.after_operator(at - 1), name, head, around, found);
      } else if (name.last.empty()) {
        return Syntax::kUnclear;
      } else if (token == "(" && !head.is_typedef) {
        return read_function(at, name, head, around, found);
      } else {
        return read_variable(at, name, head, around, found);
      }
    }
  }

  static bool read_specifier(const Token& token, Head& head, Declaration& found) {
    const auto sets = [&](bool& flag, std::initializer_list<std::string_view> words) {
      const bool is_it = is_one_of(token, words);
      flag |= is_it;
      return is_it;
    };
    return sets(head.is_inline, {"inline", "__inline", "__inline__"}) || sets(head.is_static, {"static"}) ||
           sets(head.is_constant, {"constexpr", "consteval"}) || sets(head.is_extern, {"extern"}) ||
           sets(head.is_typedef, {"typedef"}) || sets(found.is_friend, {"friend"}) ||
           sets(found.is_virtual, {"virtual"}) || sets(found.is_explicit, {"explicit"}) || token == "__extension__";
  }

  // Some make the compiler write a function or a variable that nothing uses. nvcc's __global__ is one of them.
  size_t read_attributes(size_t at, const Head& head, Declaration& found) const {
    for (const size_t end = code_.after_attributes(at); at < end; ++at) {
      std::string_view word = code_[at].text;
      if (word.size() > 4 && word.starts_with("__")) word = word.substr(2, word.size() - 4);
      if (is_one_of({word}, {"used", "retain", "constructor", "destructor", "alias", "ifunc", "section"}))
        (head.is_template ? found.acts_when_named : found.acts_alone) = true;
      found.acts_alone |= word == "global" && !head.is_template;
    }
    return at;
  }

  // From `using`, `concept` or `namespace`.
  size_t read_alias(size_t at, Declaration& found) {
    const size_t end = code_.after_statement(at);
    if (code_[code_.after_attributes(at + 2)] == "=" && code_[at] != "namespace") {
      found.name = code_.name_at(at + 1);
      found.names = {code_[at + 1].text};
      (code_[at] == "using" ? result_.aliases : result_.values).insert(found.names[0]);
      if (code_[at] == "using" && !found.is_member()) earlier_.types.insert(found.names[0]);
    } else if (!found.is_member() && code_[at] == "using" && !is_one_of(code_[at + 1], {"namespace", "enum"})) {
      const QualifiedName name = code_.name_at(at + 1);
      if (name.end + 1 == end && name.last != "operator" && !name.last.empty()) found.names = {name.last};
      found.only_declares = !found.names.empty();
      // A function that it brings in can be found here by its arguments.
      if (result_.values.contains(name.last) || !earlier_.types.contains(name.last)) found.form = Form::function;
    }
    return end;
  }

  size_t read_bases(size_t at, Declaration& found) const {
    while (code_[at] == (found.bases.empty() ? ":" : ",")) {
      for (++at; is_one_of(code_[at], {"public", "protected", "private", "virtual"});) ++at;
      const QualifiedName base = code_.name_at(at);
      found.bases.push_back(code_[base.end] == "(" ? "" : base.last);
      for (at = base.end; !is_one_of(code_[at], {"{", ";", "}", ","});) at = code_.after_item(at);
    }
    return at;
  }

  bool names_a_type(size_t at, size_t end) const {
    while (at < end && !result_.aliases.contains(code_[at].text) && !earlier_.types.contains(code_[at].text)) ++at;
    return at < end;
  }

  // Returns `start` if the keyword only names a type, as in `struct stat* f();`.
  size_t read_type(size_t start, const Head& head, const Surroundings& around, Declaration& found) {
    const bool is_enum = code_[start] == "enum";
    const bool is_scoped = is_enum && is_one_of(code_[start + 1], {"class", "struct"});
    const QualifiedName name = code_.name_at(read_attributes(start + (is_scoped ? 2 : 1), head, found));
    const size_t at = read_bases(name.end + (code_[name.end] == "final" ? 1 : 0), found);
    if (!is_one_of(code_[at], {"{", ";"})) return start;
    const size_t end = code_[at] == "{" ? code_.after_attributes(code_.after_item(at)) : at;
    if (code_[end] != ";" || (name.last.empty() && !is_enum)) return Syntax::kUnclear;

    if (!name.last.empty()) {
      found.names = {name.last};
      if (!around.is_class()) earlier_.types.insert(name.last);
    }
    found.form = Form::type;
    found.only_declares = code_[at] == ";" && !is_enum && name.arguments == 0 && !names_a_type(found.begin, start);
    found.name = name;
    if (code_[at] == "{" && !is_enum) {
      const Surroundings inner{.space = around.space,
                               .owner = result_.list.size() - 1,
                               .class_name = name.last,
                               .is_template = head.is_template};
      read_scope(at + 1, code_[at].closer, inner);
    } else if (code_[at] == "{") {
      for (size_t item = at + 1; item < code_[at].closer; item = code_.after_item(item)) {
        if (!is_one_of(code_[item - 1], {"{", ","})) continue;
        (is_scoped ? earlier_.scoped_enumerators : result_.values).insert(code_[item].text);
        if (!is_scoped) found.names.push_back(code_[item].text);
      }
    }
    return end + 1;
  }

  // From the end of a function's parameters to its "{", "=" or ";".
  size_t read_up_to_body(size_t at, const Head& head, Declaration& found) const {
    for (bool has_initialisers = false;;) {
      at = read_attributes(at, head, found);
      const Token& token = code_[at];
      const bool initialises_a_member = has_initialisers && !is_one_of(code_[at - 1], {")", "}", "."});
      if (is_one_of(token, {";", "="}) || (token == "{" && !initialises_a_member)) return at;
      if (is_one_of(token, {"}", "try"}) || (token == "," && !has_initialisers)) return Syntax::kUnclear;
      has_initialisers |= token == ":";
      found.is_virtual |= is_one_of(token, {"override", "final"});
      at = token == "requires" ? code_.after_constraint(at)
           : token == "<"      ? code_.after_angles(at)
                               : code_.after_item(at);
    }
  }

  size_t read_function(size_t list, const QualifiedName& name, const Head& head, const Surroundings& around,
                       Declaration& found) {
    size_t at = code_.after_item(list);
    if (code_[list] != "(" || (is_one_of(code_[at], {"(", "["}) && code_.after_attributes(at) == at))
      return Syntax::kUnclear;
    // `T (x);` is a data member, unless T is the class itself.
    const bool lacks_type = around.is_class() && !head.has_type && name.last != "operator";
    if (lacks_type && name.last != around.class_name) return Syntax::kUnclear;
    at = read_up_to_body(at, head, found);
    if (at >= code_.size()) return Syntax::kUnclear;
    const bool has_body = code_[at] == "{";
    const bool is_bare = code_[at] == ";";
    if (is_bare && !around.is_class() && !head.is_void && !head.is_instantiation && name.last != "operator" &&
        (head.is_template ? !name.qualifiers.empty() || earlier_.has_arguments(list, found)
                          : !earlier_.has_parameters(list)))
      return read_variable(list, name, head, around, found);

    const bool is_made_on_demand =
        head.is_inline || head.is_static || head.is_constant || head.is_template || around.is_class();
    found.acts_alone |= !is_bare && code_[at + 1] != "delete" && !is_made_on_demand && !around.is_private;
    found.form = Form::function;
    found.name = name;
    found.parameters = list;
    found.body = has_body ? at : 0;
    if (name.last != "operator" && !found.is_friend && !found.is_virtual) found.names = {name.last};
    if (!around.is_class() && name.qualifiers.empty()) {
      result_.values.insert(name.last);
      const bool has_only_a_sign =
          name.last == "operator" && code_[name.end].kind == TokenKind::sign && list <= name.end + 2;
      found.is_first_operator =
          has_only_a_sign && operators_.emplace(around.space, code_[name.end].text, list - name.end).second;
    }
    return has_body ? code_.after_item(at) : code_.after_statement(at);
  }

  // Also reads a typedef. A member that takes room in its class gets no name, and so stays with it.
  size_t read_variable(size_t at, const QualifiedName& name, const Head& head, const Surroundings& around,
                       Declaration& found) {
    const size_t end = code_.after_statement(at);
    if (!is_one_of(code_[at], {";", "=", "{", "(", "[", ":", ","}) || code_[end - 1] != ";") return Syntax::kUnclear;
    if (head.is_typedef && code_[at] != ";") return Syntax::kUnclear;
    if (!found.is_friend) found.name = name;
    if (found.is_friend || (around.is_class() && !head.is_static && !head.is_typedef)) return end;
    found.names = {name.last};
    if (head.is_typedef) {
      result_.aliases.insert(name.last);
      if (!around.is_class()) earlier_.types.insert(name.last);
      return end;
    }
    result_.values.insert(name.last);
    bool has_value = false;
    for (; at < end; at = code_.after_item(at)) {
      at = read_attributes(at, head, found);
      has_value |= is_one_of(code_[at], {"=", "{", "("});
      if (code_[at] != ",") continue;
      size_t next = at + 1;  // it may be a further variable, or a template argument
      while (is_one_of(code_[next], {"*", "&", "const", "("})) ++next;
      if (!is_one_of(code_[next], {"sizeof", "nullptr"}) && !is_type_keyword(code_[next]))
        found.names.push_back(code_[next].text);
    }
    const bool is_defined = around.is_class() ? head.is_inline : !head.is_extern || has_value;
    const bool is_plain = plain_data_.add_variable(found, end, head.is_static) && !around.is_class();
    if (is_defined && (head.is_extern || !(head.is_constant || is_plain)))
      (head.is_template ? found.acts_when_named : found.acts_alone) = true;
    return end;
  }

  const Syntax& code_;
  PlainData plain_data_;
  Declarations result_;
  EarlierNames earlier_{code_, result_};
  // The free operators so far: each one's namespace, and the first token and the length of its sign.
  std::set<std::tuple<size_t, std::string_view, size_t>> operators_;
};

}  // namespace

Declarations read_declarations(const Syntax& code) {
  return DeclarationReader(code).read();
}

}  // namespace opsbuild
