// Turns a linked library into a build: its folder and its record, in a prefix that no job looks at yet.
#pragma once

#include <map>
#include <unordered_set>

#include "build/candidate.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// The symbol table names each of nvcc's temporary sources, as "tmpxft_<process id>_...cudafe1.cpp". Nothing reads
// those names, and they alone would make each build's bytes differ.
std::string without_process_ids(std::string library);

// For each candidate whose library has been linked, `stage` checks the library against its ABI, protects its symbols,
// and writes the build's folder. The folder is named by a hash of its files, so nothing in it may change afterwards.
// Candidates can be staged in any order; one Stager serves them all so that it asks the compiler and reads torch's
// libraries only once.
class Stager {
 public:
  // The libraries are in `work`. `staged` is on the file system of the prefix that they are meant for.
  Stager(const Machine& machine, const fs::path& work, const Prefix& staged, Checks checks)
      : machine_(machine), work_(work), staged_(staged), checks_(checks) {}

  // Sets the candidate's failure, or else its record, apart from the fields that the load test fills in.
  void stage(Candidate& candidate);

 private:
  std::string with_symbols_to_itself(std::string library, const Elf& elf, const std::vector<Elf>& dependencies);
  std::unordered_set<std::string_view> also_exported_by(const Strings& loaded_libraries, const Elf& op);
  Needs needs_of(const OpPlan& plan, const Elf& elf);

  const Machine& machine_;
  const fs::path& work_;
  const Prefix& staged_;
  Checks checks_;
  std::map<Strings, Strings> features_;
  std::map<std::string, Strings> exports_;
};

}  // namespace opsbuild
