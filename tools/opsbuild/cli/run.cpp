#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "cli/session.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

// What the hook's events add up to. _serving/session.py lists their kinds.
struct Tally {
  std::vector<Problem> warnings;
  std::vector<std::pair<Problem, std::string>> failures;
  Strings lines;
  Json plan = Json::array();
  bool has_built = false;
  bool has_cuda_code = false;
  bool has_published = false;
};

std::string built_line(const Json& event) {
  const size_t files = event.value("files", 0);
  const size_t compiled = event.value("compiled", 0);
  const std::string name = event.at("name");
  const std::string archs = event.value("archs", "").empty() ? "" : ", for GPUs " + event.value("archs", "");
  if (!event.contains("files")) return fmt::format("`{}` is in the prefix", name);
  if (compiled == 0) return fmt::format("took `{}` from the cache{}", name, archs);
  return fmt::format("built `{}`: {} of {} file{} compiled{}", name, compiled, files, files == 1 ? "" : "s", archs);
}

Tally add_up(const std::vector<Json>& events) {
  Tally tally;
  for (const Json& event : events) {
    const std::string what = event.at("event");
    if (what == "warning") append_new(tally.warnings, problem_in(event));
    const std::string name = event.value("name", "");
    if (what == "failed") append_new(tally.failures, {problem_in(event), name});
    if (what == "linked") std::erase_if(tally.failures, [&](const auto& failure) { return failure.second == name; });
    // An extension is noted as built before it is linked and loaded.
    if (what == "failed")
      std::erase_if(tally.lines, [&](const std::string& line) { return has_text(line, "`" + name + "`"); });
    if (what == "planned") tally.plan.push_back(event.at("op"));
    if (what == "left") append_new(tally.lines, event.at("line").get<std::string>());
    if (what != "built") continue;
    append_new(tally.lines, built_line(event));
    tally.has_built = true;
    tally.has_cuda_code |= !event.value("archs", "").empty();
    tally.has_published |= event.value("is_published", false);
  }
  return tally;
}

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

// A package's own requirements can make pip replace torch, after the package was built against the earlier one.
std::optional<Problem> torch_replaced(const Machine& before) {
  const Torch now = probe_platform({before.python.executable, ""}).torch;
  if (now.build_id == before.torch.build_id && now.version == before.torch.version) return std::nullopt;
  return Problem{fmt::format("the command has replaced torch {}, which the extensions were built against, with {}",
                             before.torch.version, now.version.empty() ? "nothing" : now.version),
                 "build them again with `--force-reinstall --no-deps`, or put that torch back", Kind::torch_changed};
}

// Returns whether --strict is content.
bool announce(const Tally& tally, const Session& session, const Options& options, const Outcome& outcome) {
  for (const Problem& warning : tally.warnings) print_warning(warning);
  if (tally.has_published) announce_if_not_loadable(session.machine(), session.prefix().prefix.root());
  const Machine& machine = session.machine();
  if (tally.has_built && !tally.has_cuda_code && machine.cuda_wanted && machine.driver.gpus.empty() &&
      options.arch.empty()) {
    print_note(
        "note: no GPU is visible, and no CUDA code was built; if the package has some, name your GPUs with --arch");
  }
  for (const std::string& line : tally.lines) print_note("opsbuild: " + line);
  for (const auto& [problem, names] : group_by_cause(tally.failures))
    print_error(problem.after(name_list(names) + " failed to build: "));
  const bool saw_nothing = tally.lines.empty() && tally.failures.empty() && tally.plan.empty();
  if (saw_nothing) announce_nothing_seen(options, outcome);
  const std::optional<Problem> replaced = tally.lines.empty() ? std::nullopt : torch_replaced(machine);
  if (replaced) print_error(*replaced);
  return !saw_nothing && tally.failures.empty() && !replaced;
}

}  // namespace

Exit run_run(const Options& options) {
  const Strings argv = chosen_command(options, "opsbuild run -- pip install some-extension");
  std::optional<Session> session(std::in_place, options, Builds::taken_over);
  const Outcome outcome =
      run_in_foreground({argv, {}, session->environment(), 0}, options.dry_run ? Stdout::to_stderr : Stdout::ours);
  if (!outcome.start_error.empty())
    throw Error({fmt::format("`{}` {}", argv[0], outcome.ending()), "check that program"});

  const Tally tally = add_up(session->events());
  if (options.dry_run) show_planned(tally.plan, options);
  const bool is_content = announce(tally, *session, options, outcome);
  session.reset();
  if (outcome.signal != 0) die_of(outcome.signal);
  // A dry run stops the command at its first build.
  if (options.dry_run && !tally.plan.empty()) return tally.failures.empty() ? Exit::good : Exit::failed;
  return outcome.ok() && options.strict && !is_content ? Exit::failed : static_cast<Exit>(outcome.exit_status);
}

}  // namespace opsbuild
