// What a linked library must pass before it is published: its ABI's rule, the load test and its own check.
#pragma once

#include <vector>

#include "build/candidate.hpp"
#include "build/op_tests.hpp"

namespace opsbuild {

struct AcceptanceContext {
  const Machine& machine;
  const Host& host;
  const fs::path& work;  // holds the linked libraries
  const Prefix& staged;  // they are tested there, on the prefix's own file system
  const Prefix& prefix;  // has the ops that they will be used with
  Checks checks;
  const fs::path& build_dir;
};

// Stages the candidates, load-tests each, runs their on_load files and their checks, and last warns of clashes between
// ops. Each step passes over a candidate that has failed. Afterwards a candidate has a `failure`, or its build is in
// `staged` and its record is complete. Nothing in `prefix` is changed.
void test_candidates(std::vector<Candidate>& candidates, const AcceptanceContext& context, TestRunner& runner);

}  // namespace opsbuild
