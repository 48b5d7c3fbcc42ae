// The process that serves one Python of the command, one request after another.
#pragma once

#include "model/served_gpus.hpp"
#include "session/server.hpp"
#include "session/session.hpp"

namespace opsbuild {

// What the handler of a request works with. The process has the caller's folder, variables and stderr.
class Worker {
 public:
  explicit Worker(const Session& session) : session(session), machine_(session.machine()) {}

  // The session's machine, with the caller's Python and torch if those are others.
  const Machine& machine() const { return machine_; }
  void adopt(const protocol::Caller& caller);
  // Takes the session's variables away. Probes the tools again if the caller has chosen others since `run` began.
  void use_callers_tools(const std::string& cuda_home);
  void probe_platform_again();

  // Made on first use, when it starts to import torch. It is kept for as long as requests follow each other.
  TestRunner& runner();
  void dismiss_runner();

  NamedPrefix prefix() const;
  // Says the error at once, since pip shows the hook's own message only when the experiments have ended.
  Problem explained(const FailedWork& work) const;
  void note(const protocol::Event& event) const { note_event(session.folder(), event); }
  // The same for a project's compile, which ran in `folder`. It also says if --repair would get past the error.
  Problem explained_compile(FailedWork work, const fs::path& folder) const;
  void note_gpus_of(const std::string& extension, const GpuFiles& files) const;

  const Session& session;
  // By extension: the GPU code of its objects, which is needed again to judge the library that the project links.
  std::map<std::string, GpuFiles> gpu_files;

 private:
  Machine machine_;
  std::string python_;  // as the caller names it
  std::optional<ScratchFolder> scratch_;
  std::optional<TestRunner> runner_;
};

// Returns when the caller has hung up.
void serve(const Session& session, Connection& connection);

}  // namespace opsbuild
