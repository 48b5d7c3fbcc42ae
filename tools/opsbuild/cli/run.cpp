#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

void announce_nothing_seen(const Options& options, const Outcome& outcome) {
  const bool is_uv = fs::path(options.command[0]).filename() == "uv";
  const std::string fix = outcome.ok()
                              ? "it may have taken a ready wheel, found the package installed, or used a build tool "
                                "that opsbuild cannot take over; to make pip build from source, add `--no-binary NAME "
                                "--force-reinstall --no-deps`, or what the package's own instructions say"
                          : is_uv ? "if uv could not meet the project's requirement on torch, add --no-build-isolation"
                                  : "its own message above has the cause";
  const Problem problem{fmt::format("no extension build was seen, and `{}` {}", options.command[0], outcome.ending()),
                        fix};
  options.strict ? print_error(problem) : print_warning(problem);
}

// Returns whether --strict is content.
bool announce(const Tally& tally, const Session& session, const Options& options, const Outcome& outcome) {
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
  for (const auto& [problem, names] : group_by_cause(tally.failures))
    print_error(problem.after(name_list(names) + " failed to build: "));
  // A build that was stopped has left no event.
  if (tally.saw_nothing() && outcome.our_signal == 0) announce_nothing_seen(options, outcome);
  const std::optional<Problem> replaced = tally.lines.empty() ? std::nullopt : session.replaced_torch();
  if (replaced) print_error(*replaced);
  return !tally.saw_nothing() && tally.failures.empty() && !tally.is_unfit && !replaced;
}

}  // namespace

Exit run_run(const Options& options) {
  require_command(options, "opsbuild run -- pip install some-extension");
  std::unique_ptr<Session> session = chosen_session(options, Builds::taken_over);
  const Outcome outcome = session->run({options.command}, options.dry_run ? Stdout::to_stderr : Stdout::ours);
  if (!outcome.start_error.empty())
    throw Error({fmt::format("`{}` {}", options.command[0], outcome.ending()), "check that program"});

  const Tally tally = add_up(read_events(session->folder()));
  session->finish(tally);
  if (options.dry_run) show_planned(tally.plan, options);
  const bool is_content = announce(tally, *session, options, outcome);
  session.reset();
  if (outcome.signal != 0) die_of(outcome.signal);
  // A dry run stops the command at its first build.
  if (options.dry_run && !tally.plan.empty()) return tally.failures.empty() ? Exit::good : Exit::failed;
  return outcome.ok() && options.strict && !is_content ? Exit::failed : static_cast<Exit>(outcome.exit_status);
}

}  // namespace opsbuild
