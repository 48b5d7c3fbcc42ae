// Running a program to its end, behind an interface, so that a stage is tested with saved output and no compiler.
// tests/unit/fakes.hpp has the fake.
#pragma once

#include "support/process.hpp"

namespace opsbuild {

class Runner {
 public:
  virtual ~Runner() = default;
  virtual Outcome run(const Command& command) = 0;
};

inline Runner& real_runner() {
  static struct : Runner {
    Outcome run(const Command& command) override { return opsbuild::run(command); }
  } runner;
  return runner;
}

}  // namespace opsbuild
