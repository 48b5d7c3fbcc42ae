#include "lean/closure.hpp"

#include <utility>

#include "support/text.hpp"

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

// Compilers look these up in `std` and in its classes: for lists in braces, `typeid`, `<=>`, structured bindings,
// coroutines, `new` and `delete`. The code that nvcc writes for a lambda calls the last two.
constexpr std::string_view kImplicitStandardNames[] = {"initializer_list",
                                                       "type_info",
                                                       "partial_ordering",
                                                       "weak_ordering",
                                                       "strong_ordering",
                                                       "less",
                                                       "equal",
                                                       "equivalent",
                                                       "greater",
                                                       "unordered",
                                                       "tuple_size",
                                                       "tuple_element",
                                                       "coroutine_traits",
                                                       "coroutine_handle",
                                                       "from_address",
                                                       "address",
                                                       "align_val_t",
                                                       "nothrow_t",
                                                       "nothrow",
                                                       "destroying_delete_t",
                                                       "move",
                                                       "forward"};

}  // namespace

Closure::Closure(const ReadFile& file) : file_(file), all_(file.declarations.list), is_kept_(all_.size()) {
  matter_.reserve(all_.size());
  never_named_.reserve(all_.size());
  facts_.reserve(2 * all_.size());
  for (size_t index = 0; index < all_.size(); ++index) {
    if (!all_[index].must_stay) matter_.insert(all_[index].names.begin(), all_[index].names.end());
    if (all_[index].is_virtual) matter_.insert(all_[index].name.last);
    if (all_[index].is_member()) continue;
    (all_[index].names.size() == 1 ? never_named_[all_[index].names[0]] : to_examine_).push_back(index);
  }
  for (const std::string_view name : kImplicitNames) {
    for (const auto kind : {Fact::Kind::sought_in_any_class, Fact::Kind::sought_by_arguments, Fact::Kind::used})
      learn({kind, name});
  }
  for (const std::string_view name : kImplicitStandardNames) {
    for (const size_t space : file.scopes.searched_by({"std"}, {.spaces = {0}}, file.code.size()))
      learn({.kind = Fact::Kind::sought_in_space, .name = name, .space = space});
    learn({Fact::Kind::sought_in_any_class, name});
  }
}

void Closure::grow(ClosureRules rules) {
  rules_ = std::move(rules);
  std::ranges::sort(refused_);
  std::ranges::unique_copy(std::exchange(refused_, {}), std::back_inserter(to_examine_));
  for (const size_t index : rules_.roots) keep(index);
  for (size_t index = 0; index < all_.size(); ++index) {
    if (all_[index].must_stay) keep(index);
  }
  while (!to_examine_.empty()) {
    const size_t index = to_examine_.back();
    to_examine_.pop_back();
    examine(index);
  }
}

// Keeps the declaration, or has it wait for a fact that it lacks.
void Closure::examine(size_t index) {
  if (uncalled_.contains(index) && holds({Fact::Kind::used, all_[index].name.last})) {
    uncalled_.erase(index);
    learn_from(index, Callers::some);
  }
  if (is_kept_[index]) return;
  for (const std::vector<Fact>& any : rules_.conditions_of(index)) {
    file_.code.spend(any.size());
    if (std::ranges::any_of(any, [&](const Fact& fact) { return holds(fact); })) continue;
    for (const Fact& fact : any) waiting_[fact].push_back(index);
    return refused_.push_back(index);
  }
  keep(index);
}

void Closure::keep(size_t index) {
  if (is_kept_[index]) return;
  is_kept_[index] = true;
  const Declaration& declaration = all_[index];
  if (declaration.is_member()) keep(declaration.owner);
  const Fact is_used{Fact::Kind::used, declaration.name.last};
  if (declaration.is_virtual && is_used.name != "operator" && !holds(is_used)) {
    uncalled_.insert(index);
    waiting_[is_used].push_back(index);
  }
  learn_from(index, uncalled_.contains(index) ? Callers::none : Callers::some);
  for (size_t member = index + 1; member < declaration.members_end; member = all_[member].members_end) {
    if (!is_kept_[member]) to_examine_.push_back(member);
  }
}

void Closure::learn_from(size_t index, Callers callers) {
  for (const Fact& fact : facts_of(index, rules_.end_of(index), file_, matter_, callers)) learn(fact);
}

void Closure::learn(const Fact& fact) {
  if (!facts_.insert(fact).second) return;
  if (const auto waiting = waiting_.find(fact); waiting != waiting_.end()) append(to_examine_, waiting->second);
  if (const auto named = never_named_.extract(fact.name)) append(to_examine_, named.mapped());
}

}  // namespace opsbuild
