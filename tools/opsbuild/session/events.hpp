// The events of a session: writing one, and adding them all up.
#pragma once

#include "compile/workplace.hpp"
#include "model/commands.hpp"
#include "session/protocol.hpp"

namespace opsbuild {

// `folder` is the session's. An event that cannot be written is lost, and stops no build.
void note_event(const fs::path& folder, protocol::Event event);
// `tool` is the build tool that has asked for the files, if one has.
void note_counts(const fs::path& folder, const std::string& package, const FileCounts& counts,
                 const std::string& tool = "");
FileCounts counts_in(const protocol::Event& event);
void note_warning(const fs::path& folder, const Problem& problem);
// `what` is `built` or `published`.
void note_built(const fs::path& folder, protocol::Happening what, const std::string& name, const Commands& commands,
                size_t compiled);
// Adds to that line the GPUs that the library serves. A later call for the same name corrects an earlier one.
void note_gpus(const fs::path& folder, const std::string& name, const Strings& archs);

// The package whose build this process serves; its name is empty if there is none.
protocol::PackageBuild current_package();

// In the order in which they happened.
std::vector<protocol::Event> read_events(const fs::path& folder);

// All that was done for one package, or for one op or project that belongs to none.
struct PackageTally {
  std::string name;
  FileCounts files = {};
  std::string tool = {};  // such as "ninja", if a build tool has asked for its files
  double seconds = 0;     // an installer may build other packages between the steps of this one
  double last_event_s = 0;
  Paths linked = {};                // by that tool
  fs::path root = {};               // of their sources
  Json libraries = {};              // each with `name` and `gpu_archs`; null until they have been judged
  Json extensions = Json::array();  // the same, as their own builds have told, for one that has gone into no wheel
  std::optional<Problem> exception = {};
  std::vector<Problem> suspicions = {};
};

struct Tally {
  std::vector<PackageTally> packages;
  std::vector<std::pair<Problem, std::string>> lacking_gpus;  // each with its package
  Strings unplanned;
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
  bool has_built = false;  // with torch's own ways to build
  bool has_served_a_tool = false;
  bool has_gpu_code = false;
  bool has_taken_wheel = false;
  bool uv_built_nothing = false;  // also false where that is not known
  bool has_published = false;
  bool has_inner_build = false;
  bool has_failed_inner_run = false;

  bool saw_nothing() const {
    return lines.empty() && failures.empty() && bad_wheels.empty() && plan.empty() && !has_inner_build;
  }
};

Tally add_up(const std::vector<protocol::Event>& events);

}  // namespace opsbuild
