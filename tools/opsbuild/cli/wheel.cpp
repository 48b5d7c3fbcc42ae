#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "session/wheel_offer.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

void require_requirements(const Options& options) {
  if (options.command.empty() && options.requirement_files.empty()) {
    throw usage_error("no requirement is named", "name packages, or a file of them with `-r requirements.txt`");
  }
  for (const std::string& file : options.requirement_files) {
    if (!has_text(file, "://") && !fs::exists(user_path(file)))
      throw usage_error(fmt::format("the requirements file `{}` does not exist", file), "check its name");
  }
  if (has_text(options.output, "://") || (is_taken(user_path(options.output)) && !is_folder(user_path(options.output))))
    throw usage_error("-o does not name a folder", "name a folder on this machine, and serve or copy it afterwards");
}

// All are probed first, so that a slip in the last one does not show only after an hour of building.
std::vector<Platform> platforms_for_wheels(const Options& options) {
  std::vector<Platform> platforms;
  for (const std::string& python : options.pythons.empty() ? Strings{""} : options.pythons) {
    platforms.push_back(probe_platform({python, ""}));
    if (platforms.back().torch.problem) throw Error(*platforms.back().torch.problem);
  }
  return platforms;
}

// Returns whether every requirement now has a wheel.
bool add_wheels_for(const Platform& platform, const Options& options, const fs::path& drafts) {
  print_remark(
      fmt::format("opsbuild: wheels for torch {} and Python {}", platform.torch.version, platform.python.version));
  std::unique_ptr<Session> session = chosen_session(options, platform, user_path(options.output));
  Strings words = {platform.python.executable, own_file("python/opsbuild/_scripts/add_wheels.py"), drafts};
  if (options.verbose) words.emplace_back("--verbose");
  if (options.no_deps) words.emplace_back("--no-deps");
  if (options.no_build_isolation) words.emplace_back("--no-build-isolation");
  for (const std::string& file : options.requirement_files)
    append(words, {"-r", has_text(file, "://") ? file : user_path(file).string()});
  append(words, options.command);
  const Outcome outcome = session->run({words}, Stdout::to_stderr);

  const std::vector<protocol::Event> events = read_events(session->folder());
  Tally tally = add_up(events);
  if (options.dry_run) show_planned(tally.plan, options);
  if (outcome.ok() && tally.saw_nothing()) tally.lines.emplace_back("every requirement has a ready wheel already");
  const bool was_planned = options.dry_run && !tally.plan.empty();
  const bool is_content = announce_run(tally, *session, options, outcome);
  for (const protocol::Event& event : events) {
    const bool is_there =
        event.what == protocol::Happening::added_wheel || event.what == protocol::Happening::took_wheel;
    if (is_there && !options.json)
      print_data((fs::path(options.output) / torch_label(platform.torch) / event.name).string() + "\n");
  }
  session.reset();
  if (outcome.signal != 0) die_of(outcome.signal);
  if (outcome.our_signal != 0) die_of(outcome.our_signal);
  if (was_planned) return tally.failures.empty();
  if (!outcome.ok() && is_content) {
    print_error({fmt::format("pip could not get every wheel for torch {}", platform.torch.version),
                 "its own message above has the cause"});
  }
  return outcome.ok() && is_content;
}

}  // namespace

Exit run_wheel(const Options& options) {
  require_requirements(options);
  const std::vector<Platform> platforms = platforms_for_wheels(options);
  const fs::path parent = options.dry_run ? temporary_root() : user_path(options.output);
  ScratchFolder::remove_abandoned(parent);
  const ScratchFolder drafts(parent);
  bool is_whole = true;
  for (const Platform& platform : platforms) is_whole &= add_wheels_for(platform, options, drafts.path());
  return is_whole ? Exit::good : Exit::failed;
}

}  // namespace opsbuild
