#include "lean/declarations.hpp"

#include <utility>

namespace opsbuild {
namespace {

constexpr int kDeepestScope = 200;  // what lies deeper is kept whole

// What a declaration stands in.
struct Surroundings {
  size_t space = 0;
  size_t owner = Declaration::kNoClass;
  bool is_template = false;
  bool is_private = false;  // in a namespace with no name
  bool is_c = false;        // in `extern "C"`
  int depth = 0;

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
  bool is_void = false;
};

class DeclarationReader {
 public:
  explicit DeclarationReader(const std::vector<Token>& tokens) : code_(tokens) {}

  Declarations read() {
    read_scope(0, code_.size(), {});
    return std::move(result_);
  }

 private:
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
      const size_t outer = inner.space;
      const size_t fresh = std::exchange(is_inline, false) ? outer : result_.spaces.size();
      inner.space = result_.spaces[outer].children.try_emplace(code_[at].text, fresh).first->second;
      if (inner.space == result_.spaces.size())
        result_.spaces.push_back(
            {outer, is_one_of(code_[at], {"std", "__gnu_cxx", "thrust"}) || result_.spaces[outer].is_standard});
    }
    if (code_[at] != "{" || ++inner.depth > kDeepestScope) return start;
    read_scope(at + 1, code_[at].closer, inner);
    return code_.after_item(at);
  }

  size_t add_declaration(size_t start, size_t scope_end, const Surroundings& around) {
    const size_t index = result_.list.size();
    result_.list.emplace_back();
    const Declaration blank{.begin = start, .space = around.space, .owner = around.owner};
    Declaration found = blank;
    size_t at = start;
    while (code_[at].kind == TokenKind::pragma) ++at;
    found.end = at == scope_end ? at : read_declaration(at, around, found);
    if (found.end > scope_end) {
      result_.list.resize(index + 1);
      found = blank;
      found.form = Form::unclear;
      found.end = std::max(start + 1, code_.after_statement(start));
      found.acts_alone = !around.is_class();
      for (size_t word = start; word < found.end; word = code_.after_item(word)) {
        if (code_[word].is_word() && is_one_of(code_[word + 1], {";", ",", "{"}))
          result_.aliases.insert(code_[word].text);
      }
    }
    if (around.is_c) add_c_type(found);
    found.members_end = result_.list.size();
    return (result_.list[index] = std::move(found)).end;
  }

  void add_c_type(const Declaration& found) {
    for (size_t at = found.begin; at < found.end; ++at) {
      if (is_one_of(code_[at], {"::", "~", "=", "<"}) || (code_[at] == "{" && code_[at - 1] == ")")) return;
    }
    if (code_[found.begin] == "typedef") c_types_.insert(code_[found.end - 2].text);
  }

  // Whether it has internal linkage and a type of C's, and its initialiser calls nothing.
  bool is_plain_data(const Declaration& found, const Head& head, size_t end) const {
    size_t type = found.name.last_at - 1;
    const bool is_const = code_[type] == "const" || (code_[type - 1] == "const" && code_[type] != "*");
    if (code_[type] == "const") --type;
    if (found.is_member() || head.is_extern || !(head.is_static || is_const) ||
        !(code_[type] == "*" || (is_type_keyword(code_[type]) && code_[type] != "auto") ||
          c_types_.contains(code_[type].text)))
      return false;
    for (size_t at = found.name.end; at < end; ++at) {
      const Token& token = code_[at];
      if (is_one_of(token, {"reinterpret_cast", "static_cast"})) {
        at = code_.after_angles(at + 1);
      } else if (token == "sizeof") {
        at = code_.after_item(at + 1) - 1;
      } else if (token == "new" || (is_one_of(token, {"(", "{"}) &&
                                    (code_[at - 1].is_word() || is_one_of(code_[at - 1], {">", ")", "]"})))) {
        return false;
      }
    }
    return true;
  }

  // Returns its end, or `kUnclear`.
  size_t read_declaration(size_t at, const Surroundings& around, Declaration& found) {
    Head head{.is_template = around.is_template};
    if (code_[at] == "__extension__") ++at;
    while (code_[at] == "template" && code_[at + 1] == "<") {
      const size_t end = code_.after_angles(at + 1);
      if (end == Syntax::kUnclear) return end;
      head.is_template |= end > at + 3;
      for (; at < end; ++at) {
        if (code_[at].is_word() || code_[at] == "!") found.template_words.push_back(code_[at].text);
      }
      if (code_[at] == "requires") at = code_.after_constraint(at);
    }
    if (code_[at] == "static_assert") return code_.after_statement(at);
    if (is_one_of(code_[at], {"using", "concept", "namespace"})) return read_alias(at, found);

    QualifiedName name;
    for (bool has_type = false;;) {
      at = read_attributes(at, head, found);
      const Token& token = code_[at];
      if (read_specifier(token, head, found)) {
        const bool is_conditional = token == "explicit" && code_[at + 1] == "(";
        found.is_explicit &= !is_conditional;
        at = code_.after_item(is_conditional || code_[at + 1].kind == TokenKind::literal ? at + 1 : at);
      } else if (is_one_of(token, {"decltype", "__decltype", "__typeof__", "__typeof", "typeof"})) {
        at = code_.after_item(at + 1);
        name = {};
      } else if (is_one_of(token, {"class", "struct", "union", "enum"}) && !found.is_friend) {
        if (const size_t end = read_type(at, head, around, found); end != at) return end;
        ++at;
      } else if (is_type_keyword(token) || is_one_of(token, {"*", "&", "&&", "~"})) {
        head.is_void = token == "void" && !has_type;
        has_type = true;
        name = {};
        ++at;
      } else if (token == "template") {
        // An explicit instantiation makes code, unless it is `extern`. Then it only matters if its template is used.
        if (!head.is_extern) return Syntax::kUnclear;
        ++at;
      } else if (token.is_word() || token == "::") {
        name = code_.name_at(at);
        if (name.last.empty()) return Syntax::kUnclear;
        at = name.end;
        if (name.last == "operator") return read_function(parameters_of_operator(at), name, head, around, found);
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

  size_t read_alias(size_t at, Declaration& found) {
    const size_t end = code_.after_statement(at);
    if (code_[code_.after_attributes(at + 2)] == "=" && code_[at] != "namespace") {
      found.name = code_.name_at(at + 1);
      found.names = {code_[at + 1].text};
      (code_[at] == "using" ? result_.aliases : result_.constants).insert(found.names[0]);
      if (code_[at] == "using" && !found.is_member()) types_.insert(found.names[0]);
    } else if (!found.is_member() && code_[at] == "using" && !is_one_of(code_[at + 1], {"namespace", "enum"})) {
      const QualifiedName name = code_.name_at(at + 1);
      if (name.end + 1 == end && name.last != "operator" && !name.last.empty()) found.names = {name.last};
      found.only_declares = !found.names.empty();
      if (values_.contains(name.last)) found.form = Form::function;  // it may bring some in
    }
    return end;
  }

  // Returns `start` if the keyword only names a type, as in `struct stat* f();`.
  size_t read_type(size_t start, const Head& head, const Surroundings& around, Declaration& found) {
    const bool is_enum = code_[start] == "enum";
    const bool is_scoped = is_enum && is_one_of(code_[start + 1], {"class", "struct"});
    const QualifiedName name = code_.name_at(read_attributes(start + (is_scoped ? 2 : 1), head, found));
    size_t at = name.end + (code_[name.end] == "final" ? 1 : 0);
    while (is_one_of(code_[at], {":", ","}) && (code_[at] == ":" || !found.bases.empty())) {
      for (++at; is_one_of(code_[at], {"public", "protected", "private", "virtual"});) ++at;
      const QualifiedName base = code_.name_at(at);
      found.bases.push_back(code_[base.end] == "(" ? "" : base.last);
      for (at = base.end; !is_one_of(code_[at], {"{", ";", "}", ","});) at = code_.after_item(at);
    }
    if (!is_one_of(code_[at], {"{", ";"})) return start;
    const size_t end = code_[at] == "{" ? code_.after_attributes(code_.after_item(at)) : at;
    if (code_[end] != ";" || (name.last.empty() && !is_enum) || around.depth >= kDeepestScope) return Syntax::kUnclear;

    if (!name.last.empty()) {
      found.names = {name.last};
      if (!around.is_class()) types_.insert(name.last);
    }
    found.form = Form::type;
    found.only_declares = code_[at] == ";" && !is_enum && name.arguments == 0 &&
                          std::ranges::none_of(found.template_words, [&](std::string_view word) {
                            return result_.aliases.contains(word) || types_.contains(word);
                          });
    found.name = name;
    if (code_[at] == "{" && !is_enum) {
      const Surroundings inner{.space = around.space,
                               .owner = result_.list.size() - 1,
                               .is_template = head.is_template,
                               .depth = around.depth + 1};
      read_scope(at + 1, code_[at].closer, inner);
    } else if (code_[at] == "{" && !is_scoped) {
      for (size_t item = at + 1; item < code_[at].closer; item = code_.after_item(item)) {
        if (is_one_of(code_[item - 1], {"{", ","})) add_value(code_[item].text, found);
      }
    }
    return end + 1;
  }

  void add_value(std::string_view name, Declaration& found) {
    found.names.push_back(name);
    result_.constants.insert(name);
    if (!found.is_member()) values_.insert(name);
  }

  size_t parameters_of_operator(size_t at) const {
    if (code_[at] == "(") return at + 2;
    while (!is_one_of(code_[at], {"(", ";", "{", "}"}))
      at = code_[at] == "decltype" ? code_.after_item(at + 1) : code_.after_item(at);
    return at;
  }

  // `T name(x);` may define a variable. It is a function for sure if x cannot be an expression.
  bool has_parameters(size_t list) const {
    const std::vector<size_t> items = code_.items_of(list);
    return items.empty() || std::ranges::any_of(items, [&](size_t item) {
             const QualifiedName type = code_.name_at(item);
             if (is_one_of(code_[type.end], {"(", "{"}) || code_[item] == "typename") return false;
             const bool has_name = type.end > item && code_[type.end].is_word() &&
                                   !is_one_of(code_[item], {"new", "sizeof", "not", "compl"}) &&
                                   is_one_of(code_[type.end + 1], {",", ")", "="});
             return has_name || is_type_keyword(code_[item]) ||
                    (types_.contains(type.last) && !values_.contains(type.last));
           });
  }

  size_t read_function(size_t list, const QualifiedName& name, const Head& head, const Surroundings& around,
                       Declaration& found) {
    size_t at = code_.after_item(list);
    if (code_[list] != "(" || (is_one_of(code_[at], {"(", "["}) && code_.after_attributes(at) == at))
      return Syntax::kUnclear;
    for (bool has_initialisers = false;;) {
      at = read_attributes(at, head, found);
      const Token& token = code_[at];
      const bool initialises_a_member = has_initialisers && !is_one_of(code_[at - 1], {")", "}", "."});
      if (is_one_of(token, {";", "="}) || (token == "{" && !initialises_a_member)) break;
      if (is_one_of(token, {"}", "try"}) || (token == "," && !has_initialisers)) return Syntax::kUnclear;
      has_initialisers |= token == ":";
      found.is_virtual |= is_one_of(token, {"override", "final"});
      at = token == "requires" ? code_.after_constraint(at)
           : token == "<"      ? code_.after_angles(at)
                               : code_.after_item(at);
    }
    if (at >= code_.size()) return Syntax::kUnclear;
    const bool has_body = code_[at] == "{";
    const bool is_bare = code_[at] == ";";
    if (is_bare && !around.is_class() && !head.is_void && !head.is_extern && name.last != "operator" &&
        (head.is_template ? !name.qualifiers.empty() : !has_parameters(list)))
      return read_variable(list, name, head, around, found);

    const bool is_made_on_demand =
        head.is_inline || head.is_static || head.is_constant || head.is_template || around.is_class();
    found.acts_alone |= !is_bare && code_[at + 1] != "delete" && !is_made_on_demand && !around.is_private;
    found.form = Form::function;
    found.name = name;
    found.parameters = list;
    if (name.last != "operator" && !found.is_friend && !found.is_virtual) found.names = {name.last};
    if (!around.is_class() && name.qualifiers.empty()) values_.insert(name.last);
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
    if (head.is_typedef) {
      found.names = {name.last};
      result_.aliases.insert(name.last);
      if (!around.is_class()) types_.insert(name.last);
      return end;
    }
    add_value(name.last, found);
    bool has_value = false;
    for (; at < end; at = code_.after_item(at)) {
      has_value |= is_one_of(code_[at], {"=", "{", "("});
      if (code_[at] != ",") continue;
      size_t next = at + 1;  // it may be a further variable
      while (is_one_of(code_[next], {"*", "&", "const", "("})) ++next;
      found.names.push_back(code_[next].text);
    }
    const bool is_defined = around.is_class() ? head.is_inline : !head.is_extern || has_value;
    if (is_defined && (!head.is_constant || head.is_extern) && !is_plain_data(found, head, end))
      (head.is_template ? found.acts_when_named : found.acts_alone) = true;
    return end;
  }

  Syntax code_;
  Declarations result_;
  WordSet types_;  // these two hold what has been declared outside classes so far
  WordSet values_;
  WordSet c_types_;
};

}  // namespace

Declarations read_declarations(const std::vector<Token>& tokens) {
  return DeclarationReader(tokens).read();
}

}  // namespace opsbuild
