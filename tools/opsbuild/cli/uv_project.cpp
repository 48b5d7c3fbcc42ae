#include "cli/uv_project.hpp"

#include <fmt/format.h>
#include "session/uv.hpp"
#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

Exit exit_after(const Outcome& outcome) {
  if (outcome.signal != 0) die_of(outcome.signal);
  return static_cast<Exit>(outcome.exit_status);
}

}  // namespace

std::optional<Exit> give_uv_project_a_torch(const Options& options) {
  const std::optional<UvProject> project = uv_project_of(options.command);
  const auto has_torch = [&] {
    return is_folder(project->environment) && !probe_platform({project->environment, ""}).torch.root.empty();
  };
  if (!project || !options.torch.python.empty() || has_torch()) return std::nullopt;
  const auto uv = [&](const Strings& more) {
    Strings words = project->uv;
    append(words, more);
    return words;
  };
  const auto run_aloud = [&](const Strings& words, const char* what) {
    print_note(fmt::format("opsbuild: the project's environment is not ready for a build, so uv first {}", what));
    if (!has_torch()) return run_in_foreground({words}, {.output = Stdout::to_stderr});
    Options step = options;
    step.command = words;
    return chosen_session(step, Builds::taken_over)->run({words}, Stdout::to_stderr);
  };

  // A lock needs each package's metadata, and for that many a setup.py imports torch. Any torch will do.
  const bool is_locking = project->subcommand == "lock";
  if (is_locking || !is_file(project->root / "uv.lock")) {
    Command lock{is_locking ? options.command : uv({"lock"}), {}, {}, 0};
    lock.argv[0] = find_program(lock.argv[0]);
    const Outcome locked =
        has_item(options.command, "--locked") || has_item(options.command, "--frozen") ? Outcome() : run(lock);
    if (is_locking && (locked.ok() || !has_text(locked.output, "torch")))
      return exit_after(run_in_foreground({options.command}));
    if (!locked.ok() && has_text(locked.output, "torch")) {
      Outcome outcome = run_aloud(uv({"venv", "--allow-existing", project->environment}), "makes it");
      if (outcome.ok())
        outcome = run_aloud(uv({"pip", "install", "--python", project->environment, "torch"}), "installs a torch");
      if (outcome.ok() && !is_locking) outcome = run_aloud(lock.argv, "writes its lock");
      if (!outcome.ok()) return exit_after(outcome);
      if (is_locking) return std::nullopt;
    }
  }
  Strings ready = project->subcommand == "sync" ? options.command : uv({"sync", "--inexact"});
  if (project->subcommand != "sync") append(ready, project->limits);
  append(ready, options_to_build_nothing(try_read_file(project->root / "uv.lock").value_or("")));
  if (const Outcome outcome = run_aloud(ready, "installs all that needs no build"); !outcome.ok())
    return exit_after(outcome);
  return std::nullopt;
}

}  // namespace opsbuild
