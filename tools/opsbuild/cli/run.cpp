#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/early_failures.hpp"
#include "cli/prebuild.hpp"
#include "cli/report_output.hpp"
#include "cli/run_record.hpp"
#include "cli/uv_project.hpp"
#include "session/aftermath.hpp"
#include "session/suspicions.hpp"
#include "support/clock.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

bool only_configures(const Strings& command) {
  const std::string program = fs::path(command[0]).filename();
  const auto has = [&](const char* pattern) {
    return std::ranges::any_of(command, [&](const std::string& word) { return search(pattern, word).has_value(); });
  };
  if (program == "cmake") {
    const bool names_a_project = has("^(-[SB]|--preset)") ||
                                 std::ranges::any_of(command, [](const std::string& word) { return is_folder(word); });
    return names_a_project && !has("^(-[EP].*|--build|--install|--workflow)$");
  }
  return program == "configure" || (program == "meson" && has("^setup$"));
}

void announce_nothing_seen(const Tally& tally, const Options& options, const Outcome& outcome) {
  const bool may_be_about_torch = fs::path(options.command[0]).filename() == "uv" && !tally.uv_built_nothing;
  const std::string fix =
      outcome.ok()         ? "it may have taken a ready wheel, found the package installed, or used a build tool "
                             "that opsbuild cannot take over; to make pip build from source, add `--no-binary NAME "
                             "--force-reinstall --no-deps`, or what the package's own instructions say"
      : may_be_about_torch ? "if uv could not meet the project's requirement on torch, add --no-build-isolation"
                           : "its own message above has the cause";
  const Problem problem{fmt::format("no extension build was seen, and `{}` {}", options.command[0], outcome.ending()),
                        fix};
  options.strict ? print_error(problem) : print_warning(problem);
}

void announce_tools(const Tally& tally, const Session& session) {
  const Machine& machine = session.machine();
  if (!tally.has_built && !tally.has_served_a_tool && tally.failures.empty() && tally.plan.empty()) return;
  const std::string torch = tally.torches.empty() ? machine.torch.version : tally.torches.begin()->second.version;
  print_note(fmt::format("opsbuild: used torch {} and {}", torch,
                         session.cuda_home().empty()
                             ? "no nvcc"
                             : fmt::format("nvcc {} from {}", machine.toolkit.version, machine.toolkit.home.string())));
}

void announce_end_of_dry_run(const Tally& tally) {
  size_t commands = 0;
  for (const Json& op : tally.plan) commands += op.at("commands").size();
  print_note(fmt::format(
      "opsbuild: this dry run has shown {} command{} and stopped there, so an error of the installer's or the build "
      "tool's is expected. {}",
      commands, commands == 1 ? "" : "s",
      tally.unplanned.empty() ? "It does not show what the command would build after that"
                              : "That is only a part: it does not show " + join_prose(tally.unplanned, "or")));
}

// Returns false if any of it is an error. Under a command that has succeeded, only what fails `run` is called one.
bool announce_what_is_wrong(const Tally& tally, const Options& options, const Outcome& outcome) {
  bool is_good = true;
  const auto tell = [&](Problem problem, bool is_defect, bool is_error) {
    if (is_defect && !is_error && !options.no_check) problem.fix += ". To take the result as it is, add --no-check";
    is_error |= is_defect && !options.no_check;
    is_error ? print_error(problem) : print_warning(problem);
    is_good &= !is_error;
  };
  for (const Problem& defect : tally.defects) tell(defect, true, false);
  for (const auto& [problem, names] : group_by_cause(tally.failures)) {
    const bool is_lost =
        std::ranges::any_of(names, [&](const std::string& name) { return has_item(tally.lost, name); });
    tell(problem.after(name_list(names) + " failed to build: "), is_lost, options.strict || !outcome.ok());
  }
  for (const auto& [problem, package] : tally.lacking_gpus) tell(problem, false, options.strict);
  for (const Problem& problem : tally.bad_wheels) tell(problem, false, true);
  if (tally.replaced_torch) tell(*tally.replaced_torch, false, true);
  return is_good;
}

}  // namespace

bool announce_run(Tally& tally, const Session& session, const Options& options, const Outcome& outcome) {
  if (!outcome.ok() && outcome.our_signal == 0 && tally.plan.empty() && tally.bad_wheels.empty())
    add_early_failures(session.machine(), tally);
  const Machine& machine = session.machine();
  for (const std::string& repair : tally.repairs) print_note("note: " + repair);
  for (const Problem& warning : tally.warnings) print_warning(warning);
  if (tally.has_published) announce_if_not_loadable(machine, session.setup().prefix.prefix.root());
  if (tally.has_built && !tally.has_gpu_code && machine.cuda_wanted && machine.driver.gpus.empty() &&
      options.arch.empty()) {
    print_note(
        "note: no GPU is visible, and no CUDA code was built; if the package has some, name your GPUs with --arch");
  }
  for (const std::string& line : tally.lines) print_note("opsbuild: " + line);
  announce_tools(tally, session);
  if (const Strings& others = tally.other_compilers; !others.empty()) {
    print_note(fmt::format("opsbuild: this job also compiled with {}, and will still need {}", join_prose(others),
                           others.size() == 1 ? "it" : "them"));
  }
  // A build that was stopped has left no event.
  const bool is_explained = (!tally.defects.empty() && !options.strict) || !tally.lacking_gpus.empty();
  const bool has_configured = tally.saw_nothing() && outcome.ok() && only_configures(options.command);
  if (has_configured)
    print_note("opsbuild: this has only configured the build; run the build itself under `opsbuild run` too");
  const bool lacks_a_build = tally.saw_nothing() && !has_configured;
  if (lacks_a_build && !is_explained && outcome.our_signal == 0 && !session.setup().adds_wheels)
    announce_nothing_seen(tally, options, outcome);
  const bool is_whole = announce_what_is_wrong(tally, options, outcome);
  if (!tally.plan.empty()) announce_end_of_dry_run(tally);
  return is_whole && !(options.strict && (lacks_a_build || tally.has_failed_inner_run));
}

Exit run_run(const Options& options) {
  require_command(options, "opsbuild run -- pip install some-extension");
  require_replaceable_output(options);
  const double start_s = real_clock().now_s();
  if (const std::optional<Exit> exit = give_uv_project_a_torch(options)) return *exit;
  std::unique_ptr<Session> session = chosen_session(options, Builds::taken_over);
  // A build tool works on the current folder or on one that it is given. An installer's builds are examined later.
  if (search("^(cmake|make|ninja|meson|(ba|da|z)?sh)$", fs::path(options.command[0]).filename().native())) {
    note_suspicions(fs::current_path(), *session);
    for (const std::string& word : options.command) {
      if (is_folder(word) && resolved(word) != fs::current_path()) note_suspicions(resolved(word), *session);
    }
  }
  const InstallMarks before = read_install_marks(session->machine().python);
  const Outcome outcome = session->run({options.command}, options.dry_run ? Stdout::to_stderr : Stdout::ours);
  if (!outcome.start_error.empty())
    throw Error({fmt::format("`{}` {}", options.command[0], outcome.ending()), "check that program"});

  Tally tally = add_up(read_events(session->folder()));
  // `run` follows its command's Python, and `doctor` takes the one beside opsbuild unless it is told another.
  const fs::path& python = session->machine().python.executable;
  const bool is_own_python = resolved(python.parent_path()) == own_program().parent_path();
  if (!options.dry_run)
    judge_aftermath(*session, before, is_own_python ? "" : " --python " + shell_quote(python.string()), tally);
  // This follows the command, which may have installed the tool or have recorded the entry itself.
  Tally all = tally;
  const bool has_only_taken_wheels = tally.has_taken_wheel && !tally.has_built;
  if (outcome.ok() && outcome.our_signal == 0 && !options.dry_run && !has_only_taken_wheels)
    all.has_published |= add_incidental_entries(options, session->machine(), session->setup().prefix.prefix);
  session->finish(all);
  if (options.dry_run) show_planned(tally.plan, options);
  const bool is_content = announce_run(tally, *session, options, outcome);
  Exit exit = outcome.ok() && !is_content ? Exit::failed : static_cast<Exit>(outcome.exit_status);
  // A dry run stops the command at its first build.
  if (options.dry_run && !tally.plan.empty()) exit = tally.failures.empty() ? Exit::good : Exit::failed;
  if (outcome.signal != 0) exit = static_cast<Exit>(128 + outcome.signal);
  if (!options.output.empty())
    write_file(user_path(options.output), run_record(tally, *session, exit, real_clock().now_s() - start_s));
  session.reset();
  if (outcome.signal != 0) die_of(outcome.signal);
  return exit;
}

}  // namespace opsbuild
