// Carries out the commands of several libraries at once: all their compiles, and then their links.
#pragma once

#include "compile/compile.hpp"

namespace opsbuild {

struct Order {
  const Commands* commands;
  std::string name;
  Project project;
  Reuse reuse = Reuse::kept_objects;
};

struct Fulfilment {
  std::optional<Problem> failure = {};
  std::optional<FailedWork> failed_work = {};  // where experiments can say more of the failure
  std::vector<Problem> warnings = {};          // of repairs
  std::string log = {};
  size_t compiled = 0;  // of its objects; the others were kept from earlier builds
};

// One failure stops only the orders that need its output.
std::vector<Fulfilment> carry_out(const std::vector<Order>& orders, Workplace& place);

}  // namespace opsbuild
