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
  std::optional<FailedWork> failed_work = {};  // where experiments can say more of the failure
  bool passed_before = false;                  // as in FailedWork
  bool is_forced = false;                      // no kept object is used
  std::string compile_output = {};
  std::string log = {};
  size_t compiled = 0;  // of its objects; the others were kept from earlier builds

  void fail(FailedWork work) {
    work.passed_before = passed_before;
    work.compile_output = compile_output;
    failure = untried_problem(work);
    failed_work = std::move(work);
  }
};

}  // namespace opsbuild
