// Has another tool, such as Triton, compile what it can with no job. _scripts/prebuild.py is run as a session's
// command, and calls the tool's adapter, whose results are recorded as a job's would be.
#pragma once

#include "session/session.hpp"

namespace opsbuild {

// One item of _tools/prebuilders.json, where only the first two keys are required.
struct Prebuilder {
  std::string name;     // as `--from` takes it, and as the names of its groups begin
  std::string adapter;  // the module in _tools that has its `prebuild`
  bool needs_toolkit = true;
  // These two are set if it has a group that is built unasked, wherever the tool is installed.
  std::string incidental_group = {};
  std::string release_file = {};  // as `ToolRelease::file`
};

const std::vector<Prebuilder>& prebuilders();
// Null if no tool has that name.
const Prebuilder* find_prebuilder(const std::string& name);

// The tally has at least one failure unless all has been built. Throws a usage error if the adapter refuses the names.
Tally prebuild(const Session& session, const Prebuilder& tool, const Strings& names);

// Whether the tool is installed, and its incidental group has no entry that this platform can use. It starts no
// process.
bool lacks_incidental_entry(const Prebuilder& tool, const Platform& platform, const Prefix& prefix);
// Those tools, unless the prefix cannot take an entry or OPSBUILD_NO_INCIDENTAL is set.
std::vector<Prebuilder> lacking_incidental_entries(const Platform& platform, const Prefix& prefix);
// Tries to record that entry, and prints nothing.
void prebuild_incidental(const Session& session, const Prebuilder& tool);

// Serves that request of an adapter's.
void make_driver_stub(const protocol::MakeDriverStub& request, const Machine& machine);

}  // namespace opsbuild
