// A probe, a compile, a link or a load test that has failed, with all that is needed to repeat it.
#pragma once

#include <functional>

#include "model/fix.hpp"
#include "support/error.hpp"
#include "support/plain_paths.hpp"
#include "support/process.hpp"

namespace opsbuild {

// How far an explanation is believed that only the wording of an error has suggested.
enum class Trust {
  none,   // other causes give the same words, so an experiment's result replaces it
  cause,  // the cause is certain, and experiments look for the fix
  all,    // no experiment could do better
};

// A Problem whose fix has not been worded yet.
struct Finding {
  std::string cause = {};  // it adds to the tool's own error, and may be empty; so may the fix
  Fix fix = {};
  Kind kind = Kind::other;

  Problem told(DefinedBy defined_by) const { return {cause, worded(fix, defined_by), kind}; }
};

// Whether an edit is known to leave what the code computes as it was, provided that the file then compiles.
enum class Meaning { may_change, is_kept };

// What replaces a removed API. It is tried in a copy of the source.
struct Rewrite {
  std::string old_text = {};
  std::string new_text = {};
  std::string header = {};  // that the new text needs
  Meaning meaning = Meaning::may_change;
  std::string caller = {};  // if set, `meaning` holds only among the arguments of a macro with this in its name

  bool operator==(const Rewrite&) const = default;
};

struct Guess {
  Finding finding = {};
  Trust trust = Trust::none;
  Rewrite rewrite = {};
};

enum class Stage { compile, device_link, link, load };

struct LoadRequest {
  fs::path library = {};
  Strings preloads;  // opened first, globally
  Environment environment;
  double timeout_s;
};

struct FailedWork {
  Stage stage = Stage::compile;
  std::string error = {};  // what is told at once, since no experiment can change it
  Guess guess = {};
  std::string output = {};
  std::string compile_output = {};  // after a link or a load: the compilers' warnings
  double seconds = 0;

  // The steps as far as the failed one. A failed compile is the only one here, and another's library has none.
  std::vector<Strings> compiles = {};
  Strings link = {};
  fs::path library = {};
  std::function<Outcome(const LoadRequest&)> load = {};

  fs::path folder = {};  // where the commands ran
  PlainPaths links = {};
  std::map<std::string, std::string> files = {};  // a probe's sources, since its folder is gone

  std::optional<Project> project = {};  // a probe has none, and nor has a library that is only inspected
  bool passed_before = false;           // the same commands have built this op, so it is the sources that have changed

  // Without a project, the user can act only through variables, as with a package.
  DefinedBy defined_by() const { return project ? project->origin.defined_by : DefinedBy::package; }
};

// `without_values`, for the flags of its commands. All that is told of a failure passes through these.
std::string without_values(std::string text, const FailedWork& work);
Problem without_values(Problem problem, const FailedWork& work);

// The error with what its wording alone suggests, and that worded as a guess.
Problem untried_problem(const FailedWork& work);

inline constexpr const char* kUntried = "likely, but not tried: ";

}  // namespace opsbuild
