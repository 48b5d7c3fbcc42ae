// Starts from the declarations that must stay, and keeps each other one whose conditions come to hold, until no more
// do.
#pragma once

#include "lean/facts.hpp"

namespace opsbuild {

// Each function is given the index of a declaration.
struct ClosureRules {
  std::function<Conditions(size_t)> conditions_of;
  std::function<size_t(size_t)> end_of;  // of the tokens whose lookups count once it is kept
  std::vector<size_t> roots = {};        // they stay too
};

class Closure {
 public:
  explicit Closure(const ReadFile& file);

  // Nothing is kept before the first call. A later one goes on from there, so its rules must keep all that is kept.
  void grow(ClosureRules rules);

  bool is_kept(size_t index) const { return is_kept_[index]; }
  bool holds(const Fact& fact) const { return facts_.contains(fact); }

 private:
  void examine(size_t index);
  void keep(size_t index);
  void learn_from(size_t index, Callers callers);
  void learn(const Fact& fact);

  const ReadFile& file_;
  const std::vector<Declaration>& all_;
  ClosureRules rules_;
  std::vector<bool> is_kept_;
  WordSet matter_;                       // the names of all that could be left out, and of virtual functions
  std::unordered_set<size_t> uncalled_;  // virtual functions that are kept, and whose names no kept code uses so far
  std::unordered_set<Fact, Fact::Hash> facts_;
  std::unordered_map<Fact, std::vector<size_t>, Fact::Hash> waiting_;
  // A declaration with a name always waits for a fact with that name. Most never get one, and are not looked at.
  std::unordered_map<std::string_view, std::vector<size_t>> never_named_;
  std::vector<size_t> to_examine_;
  std::vector<size_t> refused_;  // by the present rules, at some time
};

}  // namespace opsbuild
