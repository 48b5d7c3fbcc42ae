// What a linked library must pass before it is published: its ABI's rule, the load test and, with a GPU, its check.
#pragma once

#include <vector>

#include "build/candidate.hpp"
#include "build/trials.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

// Copies the libraries from `work` into `staged`, which is on the prefix's file system, and tries them there.
// Sets each candidate's record, or its failure.
void admit_candidates(std::vector<Candidate>& candidates, const Machine& machine, const fs::path& work,
                      const Prefix& staged, const Prefix& prefix, Trials& load_tests);

// The record of a whole build that the same recipe made from the same content, if the prefix has one.
std::optional<Record> current_record(const OpPlan& plan, const Prefix& prefix, FileHashes& hashes);

// The op's check, as a build's folder keeps it for machines without the sources.
inline constexpr const char* kCheckCopy = "check.py";

}  // namespace opsbuild
