#include <fmt/format.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "sources/calls/calls.hpp"
#include "sources/calls/manifest_writer.hpp"
#include "sources/manifest/reader.hpp"
#include "support/console.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

// Before the command runs, since that may take hours.
void require_writable(const fs::path& file) {
  if (const std::optional<Problem> problem = why_not_replaceable(file)) throw Error(*problem, Exit::usage);
  fs::create_directories(file.parent_path());
  if (access(file.parent_path().c_str(), W_OK) != 0) throw file_error(file.parent_path());
}

Paths package_folders(const fs::path& notes) {
  const Strings folders = read_as<Strings>(notes / "packages.json").value_or(Strings());
  return {folders.begin(), folders.end()};
}

Exit write_capture(const Options& options, const ScratchFolder& notes, const Outcome& outcome) {
  fs::path file = user_path(options.output);
  const std::string ending = fmt::format("`{}` {}", options.command[0], outcome.ending());
  if (list_folder(notes.path() / "calls").empty()) {
    const bool hooked = is_file(notes.path() / "hooked");
    throw Error(
        {fmt::format("nothing was captured, so {} is not written: {}, and {}", file.string(), ending,
                     hooked ? "never called torch.utils.cpp_extension.load or load_inline for an op of its own"
                            : "no Python that has opsbuild imported torch.utils.cpp_extension"),
         hooked ? "run it far enough to load its ops, with --arch if it first asks for a GPU; for DeepSpeed's, use "
                  "`opsbuild build --from deepspeed`, and for a setup.py `opsbuild run`"
         : !outcome.ok() ? "mend what made it fail first; its own message is above"
                         : "install opsbuild in the Python that the command runs, and do not pass that -S"});
  }

  if (const std::optional<Problem> problem = why_not_replaceable(file)) {  // it has appeared meanwhile
    file.replace_filename(fmt::format("captured-{}.toml", unique_name().substr(0, 8)));
    print_warning({problem->cause, "the capture is written beside it"});
  }
  const Catalog captured = read_captured_calls(notes.path() / "calls", read_bundled_manifest().names());
  for (const Problem& warning :
       write_captured_manifest(captured.ops, notes.path() / "calls", file, package_folders(notes.path())))
    print_warning(warning);
  print_note(fmt::format("wrote {} to {}; next, run `opsbuild build --manifest {}`", name_list(captured.names()),
                         file.string(),
                         shell_quote(file == user_path(options.output) ? options.output : file.string())));
  if (outcome.ok() || outcome.our_signal != 0) return Exit::good;
  print_error({ending + ", so it may load more ops than were captured",
               "if it failed in compiling, build the manifest and capture again: built ops need no compiler"});
  return Exit::failed;
}

}  // namespace

Exit run_capture(const Options& options) {
  const fs::path file = user_path(options.output);
  require_command(options, "opsbuild capture -o ops.toml -- python train.py");
  require_writable(file);

  // Beside the manifest, so that ranks on other nodes reach it if they share that folder.
  std::optional<ScratchFolder> notes(file.parent_path());
  const bool needs_toolchain = !options.arch.empty() || !options.cuda_home.empty() || options.no_cuda;
  std::unique_ptr<Session> session = needs_toolchain ? chosen_session(options, Builds::left_to_torch) : nullptr;
  const Command command{options.command, {}, {{"OPSBUILD_CAPTURE", notes->path()}}};
  const Outcome outcome = session ? session->run(command) : run_in_foreground(command, {.litter = notes->path()});
  for (const Problem& warning : session ? add_up(read_events(session->folder())).warnings : std::vector<Problem>())
    print_warning(warning);
  session.reset();
  if (outcome.our_signal == 0) return write_capture(options, *notes, outcome);

  try {
    write_capture(options, *notes, outcome);
  } catch (const Error& error) {
    print_error(error.problem());
  }
  notes.reset();
  die_of(outcome.our_signal);
}

}  // namespace opsbuild
