// Loads published builds and runs their checks.
#pragma once

#include "report/groups.hpp"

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

struct GroupVerification {
  GroupRow row;
  std::optional<Problem> problem = {};
  size_t loaded = 0;    // of the libraries in the entries that fit
  size_t untested = 0;  // they need NVIDIA's driver, which this machine lacks
};

// The checksums were compared when the row was judged. This opens each library after importing its tool.
GroupVerification verify_group(const GroupRow& row, const Platform& platform, const Driver& driver);

}  // namespace opsbuild
