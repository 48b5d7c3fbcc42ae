// Mends one package: an installer builds it under `run` into a scratch folder, where it is judged and loaded. Only then
// does it replace the old one. The installer is given no way to change the environment.
#pragma once

#include "repair/plan.hpp"
#include "session/session.hpp"

namespace opsbuild {

struct Repair {
  Tally tally = {};                     // of the last attempt
  std::optional<Problem> failure = {};  // the package is then as it was
  int stop_signal = 0;                  // the same, if we were told to stop
};

// `host` is what the new build must fit. Each attempt gets a session of its own from `open_session`.
Repair repair_package(const PackageVerdict& old, const RepairPlan& plan, const Platform& platform, const Host& host,
                      const std::function<std::unique_ptr<Session>()>& open_session);

}  // namespace opsbuild
