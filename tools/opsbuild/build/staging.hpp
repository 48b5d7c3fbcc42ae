// Turns a linked library into a build: its folder and its record, in a prefix that no job looks at yet.
#pragma once

#include <map>
#include <unordered_set>

#include "build/candidate.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

class Stager {
 public:
  // The libraries are in `work`. `staged` is on the file system of the prefix that they are meant for.
  // With `allows_changes`, a library may ask for an executable stack.
  Stager(const Machine& machine, const fs::path& work, const Prefix& staged, bool allows_changes)
      : machine_(machine), work_(work), staged_(staged), allows_changes_(allows_changes) {}

  // Sets the candidate's record, less what only loading it can tell, or its failure.
  void stage(Candidate& candidate);

 private:
  std::string with_symbols_to_itself(std::string library, const Elf& elf, const std::vector<Elf>& dependencies);
  const std::unordered_set<std::string>& exports_of(const std::string& loaded_library);
  Needs needs_of(const OpPlan& plan, const Elf& elf);

  const Machine& machine_;
  const fs::path& work_;
  const Prefix& staged_;
  bool allows_changes_;
  std::map<Strings, Strings> features_;
  std::map<std::string, std::unordered_set<std::string>> exports_;
};

}  // namespace opsbuild
