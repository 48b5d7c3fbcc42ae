// The inputs of a compile that has just ended.
//
// The compiler's dependency file lists the headers that it read, but not where it looked first. So each #include and
// __has_include in those headers is searched for again, along the folders that the compiler says it uses.
#pragma once

#include "inputs/directives.hpp"
#include "inputs/observer.hpp"
#include "model/commands.hpp"

namespace opsbuild {

struct CompileInputs {
  StepInputs inputs;
  // A header was not read, though it comes before one of its name that was. That may be a branch that was not taken.
  // It may also be a cached object, since ccache does not notice a new header.
  bool has_overlooked_a_header = false;
};

class CompileInputFinder {
 public:
  explicit CompileInputFinder(Observer& observer) : observer_(observer) {}

  CompileInputs find(const Compile& compile);

 private:
  Observer& observer_;
  std::map<Observer::FileId, Directives> directives_;  // torch's headers are read once for all compiles
};

}  // namespace opsbuild
