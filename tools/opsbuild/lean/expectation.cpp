#include "lean/expectation.hpp"

#include "support/text.hpp"

namespace opsbuild {
namespace {

// Adds to the conditions under which code could use a declaration those under which it is likely to.
class Expectation {
 public:
  explicit Expectation(const ReadFile& file) : file_(file), code_(file.code), all_(file.declarations.list) {
    for (const Declaration& each : all_) {
      if (is_standard(each)) continue;
      if (!code_[each.begin].is_in_library) {
        read_projects_calls(each);
      } else if (each.form == Form::type && !each.is_member()) {
        append_new(classes_[each.name.last], each.space);
      } else if (is_alias(each) && !each.is_member()) {
        aliases_.try_emplace(each.name.last, &each);
      }
    }
  }

  Conditions conditions(size_t index) const {
    const Declaration& self = all_[index];
    Conditions conditions = conditions_of(index, file_);
    // A parameter of such a type is most often another overload's way to take a list.
    const bool is_template_or_alias = self.form == Form::type ? !self.template_parameters.empty() : is_alias(self);
    if (is_template_or_alias && !self.is_member() && !is_standard(self))
      conditions.push_back({{Fact::Kind::used_outside_parameters, self.name.last}});

    if (self.form == Form::type) {
      if (self.name.arguments != 0) require_each(classes_in(self.name.arguments, self.name.end, self), conditions);
    } else if (self.parameters == 0) {
      if (self.is_friend) conditions.emplace_back();  // which is never met
    } else if (self.name.last == "operator") {
      if (!self.is_member() || self.is_friend) require_one(classes_taken_by(self), conditions);
    } else if (self.is_virtual ? self.body == 0 : !called_by_project_.contains(self.name.last)) {
      require_each(classes_taken_by(self), conditions);
    }
    return conditions;
  }

 private:
  static constexpr int kDeepestAlias = 3;

  bool is_standard(const Declaration& each) const { return file_.declarations.spaces[each.space].is_standard; }

  bool is_alias(const Declaration& each) const {
    return each.form == Form::other && !each.name.last.empty() && code_[each.begin] == "using";
  }

  void read_projects_calls(const Declaration& each) {
    if (each.form == Form::type || (each.form == Form::function && each.body == 0)) return;
    for (size_t at = std::max(each.begin, each.name.end); at < each.end; ++at) {
      if (!code_[at].is_word()) continue;
      const size_t list = at + (code_[at + 1].is_word() ? 2 : 1);  // `A a(1);` calls a constructor
      if (code_[at + 1] == "<" || (is_one_of(code_[list], {"(", "{"}) && code_[list].closer > list + 1))
        called_by_project_.insert(code_[at].text);
    }
  }

  // The library's classes that those tokens name, also through aliases. A name that may be either is passed over.
  Words classes_in(size_t begin, size_t end, const Declaration& place, int depth = 0) const {
    Words classes;
    for (size_t at = begin; at < end; ++at) {
      const std::string_view word = code_[at].text;
      const Token& before = code_[at - 1];
      const bool names_a_parameter =
          is_one_of(before, {"&", "&&", "*", ">", "."}) || (before.is_word() && !is_type_keyword(before));
      if (!code_[at].is_word() || names_a_parameter) continue;
      code_.spend(place.template_parameters.size());
      if (has_item(place.template_parameters, word) || (code_[at + 1] == "::" && file_.scopes.is_a_namespace(word)))
        continue;
      if (code_[at + 1] == "<" && code_[code_.after_angles(at + 1)] == "::") continue;  // a trait
      const auto alias = aliases_.find(word);
      if (alias == aliases_.end() && classes_.contains(word)) {
        classes.push_back(word);
      } else if (alias != aliases_.end() && !classes_.contains(word) && depth < kDeepestAlias) {
        append(classes, classes_in(alias->second->name.end, alias->second->end, *alias->second, depth + 1));
      }
    }
    return classes;
  }

  // With its template arguments, and without the parameters that have a default.
  Words classes_taken_by(const Declaration& function) const {
    size_t end = function.parameters + 1;
    size_t last_comma = end;
    for (; end < code_[function.parameters].closer && code_[end] != "="; end = code_.after_item(end)) {
      if (code_[end] == ",") last_comma = end;
    }
    return classes_in(function.name.last_at + 1, code_[end] == "=" ? last_comma : end, function);
  }

  void require_each(const Words& classes, Conditions& conditions) const {
    for (const std::string_view name : classes) require_one({name}, conditions);
  }

  void require_one(const Words& classes, Conditions& conditions) const {
    if (!classes.empty()) conditions.emplace_back();
    for (const std::string_view name : classes) {
      code_.spend(classes_.at(name).size());
      for (const size_t space : classes_.at(name))
        conditions.back().push_back({.kind = Fact::Kind::type_is_kept_in_space, .name = name, .space = space});
    }
  }

  const ReadFile& file_;
  const Syntax& code_;
  const std::vector<Declaration>& all_;
  std::unordered_map<std::string_view, Spaces> classes_;  // the library's, with the namespaces that have one so named
  std::unordered_map<std::string_view, const Declaration*> aliases_;
  WordSet called_by_project_;  // with arguments
};

}  // namespace

void keep_what_should_run(const ReadFile& file, Closure& closure) {
  const Expectation expectation(file);
  closure.grow({[&](size_t index) { return expectation.conditions(index); },
                [&](size_t index) { return file.declarations.list[index].end; }});
}

}  // namespace opsbuild
