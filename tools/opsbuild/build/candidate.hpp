// An op on its way from plan to prefix. Each stage passes over those that have already failed.
#pragma once

#include <optional>
#include <string>

#include "inputs/observer.hpp"
#include "plan/plan.hpp"
#include "prefix/record.hpp"

namespace opsbuild {

// --no-check leaves out each op's check, and lets an op through that changes the process when it is loaded.
enum class Checks { run, skip };

struct Candidate {
  const OpPlan* plan = nullptr;
  StepInputs inputs = {};
  Record record = {};
  std::optional<Problem> failure = {};
  std::string log = {};
  size_t compiled = 0;         // of its objects; the others were kept from earlier builds
  bool failed_joined = false;  // the failure may be only a clash between sources that were compiled as one
};

}  // namespace opsbuild
