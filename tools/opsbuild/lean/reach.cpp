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

class Reachable {
 public:
  explicit Reachable(const std::vector<Token>& tokens)
      : file_(tokens), all_(file_.declarations.list), is_kept_(all_.size()) {
    std::vector<size_t> staying;
    for (size_t index = 0; index < all_.size(); ++index) {
      // Any code that names such a variable has it initialised, even code that never runs.
      if (all_[index].acts_when_named && file_.code[all_[index].begin].is_in_library) {
        is_kept_.assign(all_.size(), true);
        return;
      }
      if (must_stay(index)) {
        staying.push_back(index);
      } else {
        matter_.insert(all_[index].names.begin(), all_[index].names.end());
      }
      if (!all_[index].is_member()) to_examine_.push_back(index);
    }
    for (const std::string_view name : kImplicitNames) {
      learn({Fact::Kind::sought_in_any_class, name});
      learn({Fact::Kind::sought_by_arguments, name});
    }
    for (const size_t index : staying) keep(index);
    while (!to_examine_.empty()) {
      const size_t index = to_examine_.back();
      to_examine_.pop_back();
      examine(index);
    }
  }

  // The parts of the text that go, in order.
  Words unreachable() const {
    Words parts;
    for (size_t index = 0; index < all_.size(); index = is_kept_[index] ? index + 1 : all_[index].members_end) {
      if (is_kept_[index] || is_only_declared(all_[index])) continue;
      for (size_t at = all_[index].begin; at < all_[index].end; ++at) parts.push_back(file_.code[at].text);
    }
    return parts;
  }

 private:
  bool is_only_declared(const Declaration& each) const {
    if (!each.only_declares) return false;
    return facts_.contains({Fact::Kind::only_declared, each.names[0]}) ||
           (each.form == Form::type &&
            facts_.contains({.kind = Fact::Kind::befriended, .name = each.names[0], .space = each.space}));
  }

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
    if (is_kept_[index]) return;
    for (const std::vector<Fact>& any : conditions_of(index, file_)) {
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
    for (const Fact& fact : facts_of(index, file_, matter_)) learn(fact);
    for (size_t member = index + 1; member < declaration.members_end; member = all_[member].members_end)
      to_examine_.push_back(member);
  }

  void learn(const Fact& fact) {
    if (!facts_.insert(fact).second) return;
    if (const auto waiting = waiting_.find(fact); waiting != waiting_.end())
      to_examine_.insert(to_examine_.end(), waiting->second.begin(), waiting->second.end());
  }

  const ReadFile file_;
  const std::vector<Declaration>& all_;
  std::vector<bool> is_kept_;
  WordSet matter_;  // the names of all that could be left out
  std::unordered_set<Fact, Fact::Hash> facts_;
  std::unordered_map<Fact, std::vector<size_t>, Fact::Hash> waiting_;
  std::vector<size_t> to_examine_;
};

}  // namespace

std::string without_unreachable(std::string_view preprocessed, const LibraryTest& is_library) {
  const std::vector<Token> tokens = read_tokens(preprocessed, is_library);
  std::string lean;
  const char* at = preprocessed.data();
  for (const std::string_view part : Reachable(tokens).unreachable()) {
    if (part.data() != at + 1 || *at != ' ') lean.append(at, part.data());
    lean.append(std::ranges::count(part, '\n'), '\n');
    at = part.data() + part.size();
  }
  return lean.append(at, preprocessed.data() + preprocessed.size());
}

}  // namespace opsbuild
