#include "session/prebuild.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "machine/driver_stub.hpp"
#include "prefix/entry.hpp"
#include "support/environment.hpp"
#include "support/installation.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

// `mode` is one of those that the script lists.
Tally run_prebuild_script(const Session& session, const Prebuilder& tool, const char* mode, const Strings& names) {
  Strings argv = {session.machine().python.executable, own_file("python/opsbuild/_scripts/prebuild.py"), mode,
                  tool.name, tool.adapter};
  append(argv, names);
  const Outcome outcome = session.run({argv}, Stdout::to_stderr);
  if (outcome.our_signal != 0) throw Interrupted();

  Tally tally = add_up(read_events(session.folder()));
  // The script notes the exception that has ended it under no name. An earlier failure is the cause of that.
  const auto is_scripts = [](const auto& failure) { return failure.second.empty(); };
  if (!std::ranges::all_of(tally.failures, is_scripts)) std::erase_if(tally.failures, is_scripts);
  if (!outcome.ok() && tally.failures.empty() && tally.plan.empty()) {
    const std::string cause = fmt::format("the Python that builds for {} {}", tool.name, outcome.ending());
    tally.failures.push_back({{cause, fmt::format("check that it can import {}", tool.name)}, ""});
  }
  if (outcome.exit_status == static_cast<int>(Exit::usage) && !tally.failures.empty())
    throw usage_error(tally.failures[0].first.cause, tally.failures[0].first.fix);
  return tally;
}

bool may_write_below(fs::path folder) {
  while (!is_taken(folder) && folder.has_relative_path()) folder = folder.parent_path();
  return is_folder(folder) && access(folder.c_str(), W_OK) == 0;
}

}  // namespace

const std::vector<Prebuilder>& prebuilders() {
  static const std::vector<Prebuilder> all = [] {
    std::vector<Prebuilder> tools;
    for (const Json& item : parse_json(read_file(own_file("python/opsbuild/_tools/prebuilders.json")))) {
      tools.push_back({item.at("name"), item.at("adapter"), item.value("needs_toolkit", true),
                       item.value("incidental_group", ""), item.value("release_file", "")});
    }
    return tools;
  }();
  return all;
}

const Prebuilder* find_prebuilder(const std::string& name) {
  const auto found = std::ranges::find(prebuilders(), name, &Prebuilder::name);
  return found == prebuilders().end() ? nullptr : &*found;
}

Tally prebuild(const Session& session, const Prebuilder& tool, const Strings& names) {
  return run_prebuild_script(session, tool, session.setup().build.is_forced ? "forced" : "usual", names);
}

bool lacks_incidental_entry(const Prebuilder& tool, const Platform& platform, const Prefix& prefix) {
  const Paths& folders = platform.python.search_path;
  const auto has_tool = [&](const fs::path& folder) { return is_file(folder / tool.release_file); };
  const auto folder = std::ranges::find_if(folders, has_tool);
  if (tool.incidental_group.empty() || folder == folders.end()) return false;

  const std::string release = checksum_file(*folder / tool.release_file).value_or(Checksum()).text();
  const Host host = host_of(platform, Driver());
  for (const fs::path& key : entry_keys(prefix, tool.incidental_group)) {
    for (const Entry& entry : read_entries(key)) {
      if (entry.record.tool.checksum == release && !misfit(entry.record.needs, host, "") && entry.damage().empty())
        return false;
    }
  }
  return true;
}

std::vector<Prebuilder> lacking_incidental_entries(const Platform& platform, const Prefix& prefix) {
  const bool is_turned_off =
      !has_item(Strings{"", "0", "false", "no", "off"}, lowercase(variable("OPSBUILD_NO_INCIDENTAL")));
  const bool has_use_for_it = is_folder(prefix.root()) || !platform.python.loader.empty();  // the hook serves it
  if (is_turned_off || !has_use_for_it || !may_write_below(prefix.root())) return {};
  std::vector<Prebuilder> tools = prebuilders();
  std::erase_if(tools, [&](const Prebuilder& tool) { return !lacks_incidental_entry(tool, platform, prefix); });
  return tools;
}

void prebuild_incidental(const Session& session, const Prebuilder& tool) {
  run_prebuild_script(session, tool, "incidental", {});
}

void make_driver_stub(const protocol::MakeDriverStub& request, const Machine& machine) {
  if (machine.compiler.problem) throw Error(*machine.compiler.problem);
  if (compile_driver_stub(read_file(request.header), machine.compiler, request.library)) return;
  throw Error({fmt::format("{} cannot compile a stub of the NVIDIA driver", machine.compiler.path.string()),
               "make room in TMPDIR, or name another compiler in CXX"});
}

}  // namespace opsbuild
