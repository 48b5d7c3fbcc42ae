// What `opsbuild doctor` has found, as text for people and as JSON for programs.
#pragma once

#include "report/report.hpp"

namespace opsbuild {

// An op, or a group of entries, that the prefix has a build of.
struct PrefixItem {
  std::string name;
  fs::path prefix;
  Status status = Status::ready;
  std::optional<Problem> problem;
};

struct Checkup {
  Host host;
  PackageVerdicts packages;
  std::vector<PrefixItem> ops;

  // The names of the packages and ops that cannot work.
  Strings broken() const;
};

std::string checkup_text(const Checkup& checkup, Colours colours);
std::string checkup_json(const Checkup& checkup);

// One entry of `packages`.
nlohmann::ordered_json package_json(const PackageVerdict& verdict);

}  // namespace opsbuild
