#include "lean/reach.hpp"

#include <unordered_map>

#include "lean/facts.hpp"

namespace opsbuild {
namespace {

// The language looks these up where no code spells them: in loops, structured bindings and coroutines.
constexpr std::string_view kImplicitNames[] = {"begin",
                                               "end",
                                               "get",
                                               "tuple_size",
                                               "tuple_element",
                                               "value",
                                               "type",
                                               "coroutine_traits",
                                               "promise_type",
                                               "get_return_object",
                                               "get_return_object_on_allocation_failure",
                                               "initial_suspend",
                                               "final_suspend",
                                               "return_void",
                                               "return_value",
                                               "yield_value",
                                               "unhandled_exception",
                                               "await_transform",
                                               "await_ready",
                                               "await_suspend",
                                               "await_resume"};

// Tokens that are left out.
struct Cut {
  size_t begin;
  size_t end;
  std::string replacement;
};

// Starts from what must stay, and keeps each declaration whose conditions come to hold, until no more do.
class Reachable {
 public:
  explicit Reachable(const std::vector<Token>& tokens)
      : file_(tokens), all_(file_.declarations.list), is_kept_(all_.size()) {
    if (has_template_with_initialiser()) {
      is_kept_.assign(all_.size(), true);
      return;
    }
    std::vector<size_t> staying;
    for (size_t index = 0; index < all_.size(); ++index) {
      if (must_stay(index)) {
        staying.push_back(index);
      } else {
        matter_.insert(all_[index].names.begin(), all_[index].names.end());
      }
      if (all_[index].is_virtual) matter_.insert(all_[index].name.last);
      if (!all_[index].is_member()) to_examine_.push_back(index);
    }
    for (const std::string_view name : kImplicitNames) {
      for (const auto kind : {Fact::Kind::sought_in_any_class, Fact::Kind::sought_by_arguments, Fact::Kind::used})
        learn({kind, name});
    }
    for (const size_t index : staying) keep(index);
    while (!to_examine_.empty()) {
      const size_t index = to_examine_.back();
      to_examine_.pop_back();
      examine(index);
    }
  }

  // In the order of the text.
  std::vector<Cut> cuts() const {
    std::vector<Cut> cuts;
    for (size_t index = 0; index < all_.size(); index = is_kept_[index] ? index + 1 : all_[index].members_end) {
      const Declaration& each = all_[index];
      if (is_kept_[index] || is_only_declared(each)) continue;
      cuts.push_back({each.begin, each.end, each.is_first_operator ? placeholder_for(each) : ""});
    }
    return cuts;
  }

 private:
  // An operator that is never chosen still hides those of the namespaces around it, and a `using` may name it. This one
  // does the same and needs no type. No call can deduce its second template parameter, which also makes it unique.
  std::string placeholder_for(const Declaration& free_operator) const {
    std::string sign;
    for (size_t at = free_operator.name.end; at < free_operator.parameters; ++at) sign += file_.code[at].text;
    return "template <class T, char (*)[" + std::to_string(free_operator.end) + "]> void operator" + sign +
           (sign == "!" || sign == "~" ? "(T);" : "(T, int);");
  }

  // Any code that names such a variable has it initialised, even code that never runs. So nothing can be left out.
  bool has_template_with_initialiser() const {
    return std::ranges::any_of(
        all_, [&](const Declaration& each) { return each.acts_when_named && file_.code[each.begin].is_in_library; });
  }

  // Its text stays, but it does not count as kept, and so does not bring in the definition.
  bool is_only_declared(const Declaration& each) const {
    if (!each.only_declares) return false;
    return facts_.contains({Fact::Kind::only_declared, each.names[0]}) ||
           (each.form == Form::type &&
            facts_.contains({.kind = Fact::Kind::befriended, .name = each.names[0], .space = each.space}));
  }

  // It does something by being there, is the project's in whole or part, or has a pragma that may bear on later code.
  bool must_stay(size_t index) const {
    bool stays = all_[index].acts_alone;
    file_.for_each_own_token(index, [&](size_t at) {
      const Token& token = file_.code[at];
      stays |= !token.is_in_library || (token.kind == TokenKind::pragma && !is_local_pragma(token));
    });
    return stays;
  }

  // Keeps the declaration, or has it wait for a fact that it lacks.
  void examine(size_t index) {
    if (uncalled_.contains(index) && facts_.contains({Fact::Kind::used, all_[index].name.last})) {
      uncalled_.erase(index);
      learn_from(index, Callers::some);
    }
    if (is_kept_[index]) return;
    for (const std::vector<Fact>& any : conditions_of(index, file_)) {
      file_.code.spend(any.size());
      if (std::ranges::any_of(any, [&](const Fact& fact) { return facts_.contains(fact); })) continue;
      for (const Fact& fact : any) waiting_[fact].push_back(index);
      return;
    }
    keep(index);
  }

  void keep(size_t index) {
    if (is_kept_[index]) return;
    is_kept_[index] = true;
    const Declaration& declaration = all_[index];
    if (declaration.is_member()) keep(declaration.owner);
    const Fact is_used{Fact::Kind::used, declaration.name.last};
    if (declaration.is_virtual && is_used.name != "operator" && !facts_.contains(is_used)) {
      uncalled_.insert(index);
      waiting_[is_used].push_back(index);
    }
    learn_from(index, uncalled_.contains(index) ? Callers::none : Callers::some);
    for (size_t member = index + 1; member < declaration.members_end; member = all_[member].members_end) {
      if (!is_kept_[member]) to_examine_.push_back(member);
    }
  }

  void learn_from(size_t index, Callers callers) {
    for (const Fact& fact : facts_of(index, file_, matter_, callers)) learn(fact);
  }

  void learn(const Fact& fact) {
    if (!facts_.insert(fact).second) return;
    if (const auto waiting = waiting_.find(fact); waiting != waiting_.end())
      to_examine_.insert(to_examine_.end(), waiting->second.begin(), waiting->second.end());
  }

  const ReadFile file_;
  const std::vector<Declaration>& all_;
  std::vector<bool> is_kept_;
  WordSet matter_;                       // the names of all that could be left out, and of virtual functions
  std::unordered_set<size_t> uncalled_;  // virtual functions that are kept, and whose names no kept code uses so far
  std::unordered_set<Fact, Fact::Hash> facts_;
  std::unordered_map<Fact, std::vector<size_t>, Fact::Hash> waiting_;
  std::vector<size_t> to_examine_;
};

std::vector<Cut> find_cuts(const std::vector<Token>& tokens) {
  try {
    return Reachable(tokens).cuts();
  } catch (const TooTangled&) {
    return {};
  }
}

}  // namespace

std::string without_unreachable(std::string_view preprocessed, const LibraryTest& is_library) {
  const std::vector<Token> tokens = read_tokens(preprocessed, is_library);
  std::string lean;
  const char* at = preprocessed.data();
  for (const Cut& cut : find_cuts(tokens)) {
    lean.append(at, tokens[cut.begin].text.data()).append(cut.replacement);
    at = tokens[cut.begin].text.data();
    for (size_t index = cut.begin; index < cut.end; ++index) {
      // What lies between the tokens stays, for its line ends and markers. A single space need not.
      const std::string_view token = tokens[index].text;
      if (token.data() != at + 1 || *at != ' ') lean.append(at, token.data());
      lean.append(std::ranges::count(token, '\n'), '\n');
      at = token.data() + token.size();
    }
  }
  return lean.append(at, preprocessed.data() + preprocessed.size());
}

}  // namespace opsbuild
