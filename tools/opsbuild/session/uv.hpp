// What uv needs under `run`. It is no Python program, so the hook cannot reach into it as it does into pip.
#pragma once

#include "model/machine.hpp"

namespace opsbuild {

// Gives uv the user's cache without the wheels that it has built, which may be for another torch or other GPUs. That
// is a folder of links inside the real cache, which lasts as long as this object.
class UvCache {
 public:
  UvCache(Command& command, const Python& python);
  UvCache(const UvCache&) = delete;
  UvCache& operator=(const UvCache&) = delete;
  ~UvCache();

  // Whether uv has used this cache, and has made no environment for a build in it.
  bool shows_no_build() const;

 private:
  std::optional<ScratchFolder> view_;
};

// Adds that file to the constraints of uv's isolated builds.
void constrain_uv_builds(Command& command, const fs::path& file);

// A command such as `uv sync`, which works on a project's own environment.
struct UvProject {
  Strings uv;              // the program, with the options that choose the project
  std::string subcommand;  // "sync", "lock", "add" or "run"
  fs::path root;           // has uv.lock, or is going to
  fs::path environment;    // need not exist
  Strings limits = {};     // options such as --frozen, which an added `uv sync` must keep to
};
std::optional<UvProject> uv_project_of(const Strings& command);

// The options that keep `uv sync` from installing what the lock has no ready wheel for.
Strings options_to_build_nothing(std::string_view lock);

}  // namespace opsbuild
