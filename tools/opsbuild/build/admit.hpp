// What a linked library must pass before it is published: its ABI's rule, the load test and its own check.
#pragma once

#include <vector>

#include "build/candidate.hpp"
#include "build/trials.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// --no-check leaves out each op's check, and lets an op through that changes the process when it is loaded.
enum class Checks { run, skip };

struct Admission {
  const Machine& machine;
  const fs::path& work;  // holds the libraries
  const Prefix& staged;  // they are tried there, on the prefix's own file system
  const Prefix& prefix;
  Checks checks;
};

// Sets each candidate's record, or its failure.
void admit_candidates(std::vector<Candidate>& candidates, const Admission& admission, Trials& trials);

// The record of a whole build that the same recipe made from the same content, if the prefix has one.
std::optional<Record> current_record(const OpPlan& plan, const Prefix& prefix, const Machine& machine, Checks checks,
                                     FileHashes& hashes);

}  // namespace opsbuild
