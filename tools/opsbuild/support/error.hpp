// How a fault travels: as a cause and a fix, returned when the work can go on and thrown when it cannot.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace opsbuild {

struct Problem {
  std::string cause;      // the thing, what was found and what was needed
  std::string fix;        // what to do, with a command to paste where there is one
  std::string kind = {};  // its id in docs/troubleshooting.md, where it has one

  bool operator==(const Problem&) const = default;
};

enum class Exit { good = 0, failed = 1, usage = 2 };

class Error : public std::runtime_error {
 public:
  explicit Error(Problem problem, Exit exit = Exit::failed)
      : std::runtime_error(problem.cause), problem_(std::move(problem)), exit_(exit) {}

  const Problem& problem() const { return problem_; }
  Exit exit() const { return exit_; }

 private:
  Problem problem_;
  Exit exit_;
};

// The user's input is at fault: an option, a variable or a manifest.
inline Error usage_error(std::string cause, std::string fix) {
  return Error({std::move(cause), std::move(fix)}, Exit::usage);
}

}  // namespace opsbuild
