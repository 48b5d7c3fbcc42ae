// Chooses which of a team's wheels a session offers to its command's pip or uv.
//
// A wheel is judged by the rule that judges an op's record, from the `needs` that the folder's index has for it. Those
// that fit go into the session's wheels.json, for the hook. The Python package's _wheels/folder.py has the layout.
#pragma once

#include "plan/targets.hpp"
#include "prefix/fit.hpp"
#include "session/events.hpp"
#include "support/process.hpp"

namespace opsbuild {

class Session;

// Whether pip or uv is among the words.
bool names_an_installer(const Strings& command);

// The folder for a torch's wheels, which also begins their label: "torch2.16.cu132".
std::string torch_label(const Torch& torch);

// The GPUs that a build under this `run` is for, if it knows of any: those that are named, or else the visible ones.
Archs wanted_gpus(const TargetRequest& targets, const Machine& machine);

class WheelOffer {
 public:
  // Reads the index. Throws if it cannot be read and the command is an installer; any other command only gets a
  // warning.
  WheelOffer(const Session& session, const Strings& command);

  // The hook does this for pip. uv is no Python program, and must be told.
  void add_to_uv(Command& command) const;

  // Notes, as events, what uv has installed of the offer, and why a package that the command names had no wheel.
  void note_outcome(const Outcome& outcome) const;

 private:
  // The installed record of each package on offer, and when it was written.
  std::map<fs::path, fs::file_time_type> installed_records() const;
  void note_misses() const;

  const Session& session_;
  fs::path packages_;            // where the command installs
  Json index_ = Json::object();  // the answer of _scripts/wheel_index.py
  Json fitting_ = Json::array();
  std::map<std::string, Problem> refusals_;  // by package, for its wheel that comes closest
  std::map<fs::path, fs::file_time_type> installed_before_;
};

}  // namespace opsbuild
