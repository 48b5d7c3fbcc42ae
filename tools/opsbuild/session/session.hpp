// What `run` and `capture` set up for their command: the toolchain in its variables, the hook in each of its Pythons
// and, for `run`, a server that builds what the hook asks for. session/protocol.hpp describes the folder.
#pragma once

#include "build/build.hpp"
#include "pipeline/resolve.hpp"
#include "session/events.hpp"
#include "support/foreground.hpp"

namespace opsbuild {

// In the session's folder, for `CompileOptions::turns`.
inline constexpr const char* kTurnsFolder = "turns";
// The same, for `CompileOptions::repairs`.
inline constexpr const char* kRepairsFolder = "repairs";

enum class Builds { taken_over, left_to_torch };

// What the user has asked for.
struct SessionSetup {
  Builds builds = Builds::taken_over;
  Request request;
  BuildOptions build;
  NamedPrefix prefix;
  bool is_prefix_named = false;  // otherwise another Python's calls go into its own default prefix
  bool is_dry = false;
  std::string wheels = {};   // a folder or a URL, whose fitting wheels are offered to the command's pip or uv
  bool adds_wheels = false;  // the command is that of `opsbuild wheel`
  bool repairs_sources = false;
  Strings build_requirements = {};
};

class Session {
 public:
  // Probes the machine, and warns of what is wrong with it. Throws if there is no torch, or --arch cannot be served.
  // With wheels on offer, a fault of the tools is told only after the command, and only if it has mattered.
  Session(SessionSetup setup, const Platform& platform);

  // Runs the command to its end, and meanwhile serves its requests. No build outlasts this call.
  Outcome run(Command command, Stdout output = Stdout::ours) const;

  // Probes the tools for another platform, or under other variables. `cuda_home` may be empty.
  Machine probe(const Platform& platform, const std::string& cuda_home) const;
  // Whether this process's variables still choose the tools that were probed.
  bool has_probed_tools() const;
  // Takes the session's variables out of this process's again, unless the command has changed them since.
  void restore_users_variables() const;
  // The same, for only those that put the hook into a Python.
  void take_hook_out() const;

  // Stores the prefix's report, and tells any `run` around this one what it has seen.
  void finish(const Tally& tally) const;

  const SessionSetup& setup() const { return setup_; }
  const Machine& machine() const { return machine_; }
  const fs::path& cuda_home() const { return cuda_home_; }
  const fs::path& folder() const { return folder_.path(); }

 private:
  void set(const std::string& name, const std::string& value);
  void put_first(const char* name, const Paths& folders);
  bool may_need_no_tools() const { return !setup_.wheels.empty() && !setup_.adds_wheels; }
  void announce_late_faults(const Strings& command, const Outcome& outcome) const;
  void add_compilers();
  void add_toolkit(const Archs& named);
  void put_last(const char* name, const std::string& entry);
  void add_front();
  void write_build_constraints(const fs::path& hook) const;
  void write_facts(const GpuTargets& gpus, const fs::path& hook) const;

  SessionSetup setup_;
  ScratchFolder folder_;
  Machine machine_;
  Strings probed_with_;
  fs::path cuda_home_;
  Environment environment_;
  Environment before_;  // of each variable in `environment_`, and of those that an installer sets
};

}  // namespace opsbuild
