// A probe, a compile, a link or a load test that has failed, with all that is needed to repeat it.
#pragma once

#include <functional>

#include "model/origin.hpp"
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

// A fix that can be tried: more flags for the command, or one text for another in a copy of the source.
struct Remedy {
  std::string flags = {};
  std::string old_text = {};
  std::string new_text = {};

  bool empty() const { return flags.empty() && old_text.empty(); }
};

struct Guess {
  Problem problem = {};  // its cause adds to the tool's own error, and may be empty; so may its fix
  Trust trust = Trust::none;
  Remedy remedy = {};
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
};

// The error with what its wording alone suggests, and that worded as a guess.
Problem untried_problem(const FailedWork& work);

inline constexpr const char* kUntried = "likely, but not tried: ";

}  // namespace opsbuild
