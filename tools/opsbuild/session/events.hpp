// The events of a session: writing one, and adding them all up.
#pragma once

#include "model/commands.hpp"
#include "session/protocol.hpp"

namespace opsbuild {

// `folder` is the session's. An event that cannot be written is lost, and stops no build.
void note_event(const fs::path& folder, const protocol::Event& event);
void note_warning(const fs::path& folder, const Problem& problem);
// `what` is `built` or `published`.
void note_built(const fs::path& folder, protocol::Happening what, const std::string& name, const Commands& commands,
                size_t compiled);
// Adds to that line the GPUs that the library serves. A later call for the same name corrects an earlier one.
void note_gpus(const fs::path& folder, const std::string& name, const Strings& archs);

// In the order in which they happened.
std::vector<protocol::Event> read_events(const fs::path& folder);

struct Tally {
  std::vector<Problem> warnings;
  std::vector<std::pair<Problem, std::string>> failures;  // each with the name of what has failed
  Strings lost;                                           // the names of those that a package needs
  std::vector<Problem> defects;  // of what was built; with these or with `lost`, the command's success is not true
  std::vector<Problem> bad_wheels;
  std::optional<Problem> replaced_torch;
  std::map<std::string, protocol::UsedTorch> torches;  // for the last build of each name
  Strings other_compilers;
  Strings repairs;
  Strings forcing_variables;  // those that would make a setup.py compile, and download no wheel
  Strings lines;              // what was built, or left as it was
  Json plan = Json::array();
  bool has_built = false;
  bool has_gpu_code = false;
  bool has_taken_wheel = false;
  bool has_published = false;
  bool has_inner_build = false;
  bool has_failed_inner_run = false;

  bool saw_nothing() const {
    return lines.empty() && failures.empty() && bad_wheels.empty() && plan.empty() && !has_inner_build;
  }
};

Tally add_up(const std::vector<protocol::Event>& events);

}  // namespace opsbuild
