// Loads published builds and runs their checks.
#pragma once

#include "report/verdict.hpp"

namespace opsbuild {

struct Verification {
  Row row;
  std::optional<Problem> problem;
  bool checked = false;
  Strings tested_on = {};
};

// Those that already have a problem are left as they are.
void run_verifications(std::vector<Verification>& verifications, const Prefix& prefix, const Platform& platform,
                       const Host& host);

}  // namespace opsbuild
