#include "model/failed_work.hpp"

#include <fmt/format.h>

#include "invocation/hidden_flags.hpp"

namespace opsbuild {
namespace {

// For an error that no diagnosis knows.
std::string last_resort(const FailedWork& work) {
  if (work.stage == Stage::load) return "mend that, and build it again";
  if (!work.project) return "mend that, or name another compiler with CXX=";
  const Origin& origin = work.project->origin;
  if (origin.is_users_own()) return "mend that error, and build again";
  if (origin.defined_by != DefinedBy::package)
    return "mend that error if the project is yours; else use a release of it that supports this torch and compiler";
  return fmt::format(
      "{} {}'s own source does not compile with this torch or compiler: change the version of one of them, or name "
      "only the ops that you use",
      origin.package, origin.package_version);
}

}  // namespace

std::string without_values(std::string text, const FailedWork& work) {
  std::vector<Strings> commands = work.compiles;
  commands.push_back(work.link);
  return without_values(std::move(text), commands);
}

Problem without_values(Problem problem, const FailedWork& work) {
  for (std::string* text : {&problem.cause, &problem.fix}) *text = without_values(*text, work);
  return problem;
}

Problem untried_problem(const FailedWork& work) {
  const Problem guess = work.guess.finding.told(work.defined_by());
  return without_values(Problem{work.error + (guess.cause.empty() ? "" : "\n  " + guess.cause),
                                guess.fix.empty() ? last_resort(work) : kUntried + guess.fix, guess.kind},
                        work);
}

}  // namespace opsbuild
