// Decides whether `doctor --fix` can mend a package, and from what. It changes nothing.
#pragma once

#include "packages/verdict.hpp"

namespace opsbuild {

struct RepairPlan {
  std::optional<Problem> refusal = {};  // its fix says how to replace the package
  std::string requirement = {};         // a line of a requirements file, which may hold a password
  std::string origin = {};              // for people: "the index", or a folder or an address with no secret
  bool is_from_index = false;
  bool has_wheels = false;
  bool may_be_ready_made = false;  // it was published as a wheel, and is only damaged
  Archs archs = {};                // those that it has now, and this machine's; empty if it has no GPU code
};

// For a verdict that has a problem. `has_wheels` is whether a team's wheels are on offer.
RepairPlan plan_repair(const PackageVerdict& verdict, const Platform& platform, const Host& host, bool has_wheels);

// What to do about a package whose source cannot be had.
std::string how_to_replace(const PackageVerdict& verdict, const Platform& platform);

// The broken ones, each after those of them that it requires.
PackageVerdicts in_order_of_repair(const PackageVerdicts& verdicts);

// "1.0" for "1.0+cu130".
std::string public_version(const std::string& version);

}  // namespace opsbuild
