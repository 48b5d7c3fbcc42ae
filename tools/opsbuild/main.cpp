// The command line, and the one place where an exception becomes a message and an exit status.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>

#include "build/test_runner.hpp"
#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/completions.hpp"
#include "compile/lean_step.hpp"
#include "compile/watch.hpp"
#include "machine/driver.hpp"
#include "session/front.hpp"
#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "opsbuild " OPSBUILD_VERSION);
    app_.footer(
        "With no command, opsbuild builds every op. `opsbuild COMMAND --help` lists a command's options.\n"
        "Exit status: 0 good; 1 a build or check failed; 2 bad usage or manifest.");
    add_build();
    add_run();
    add_wheel();
    add_report();
    add_doctor();

    CLI::App& verify =
        add("verify", "Check checksums, load each op, and run its check on the CPU and each GPU", run_verify);
    add_words(verify, "OP", options_.ops, "Ops to verify [all in the prefix]");
    add_manifest(verify);
    add_prefix(verify);
    verify.add_flag("--json", options_.json, "Print JSON");

    CLI::App& inspect = add("inspect", "Say whether extension libraries load and work here, and why not", run_inspect);
    add_words(inspect, "THING", options_.sources, "A .so file, folder, wheel or package; its libraries' code runs")
        ->required();
    add_torch(inspect);
    add_text(inspect, "--arch", "LIST", options_.arch, "The GPUs to judge for [the visible ones]");
    add_no_diagnose(inspect);
    inspect.add_flag("--json", options_.json, "Print JSON");

    CLI::App& capture = add("capture", "Write a manifest of what a command compiles just in time", run_capture);
    add_words(capture, "COMMAND", options_.command, "The command, after `--`")->required();
    capture.add_option("-o,--output", options_.output, "The manifest to write")->required()->type_name("FILE");
    add_toolchain(capture);

    CLI::App& pack = add("pack", "Make a wheel of the prefix, for machines that will never compile", run_pack);
    pack.add_option("-o,--output", options_.output, "The folder to put it in")->required()->type_name("DIR");
    add_text(pack, "--format", "NAME", options_.format,
             "wheel, or kernels for what Hugging Face's `kernels` loads [wheel]");
    add_text(pack, "--from", "FILE", options_.from,
             "For that: the project's build.toml [the only project in the prefix]");
    add_prefix(pack);
    pack.remove_option(pack.get_option("--torch"));

    CLI::App& merge =
        add("merge", "Publish the builds of other prefixes in this one, safely beside running jobs", run_merge);
    add_words(merge, "SOURCE", options_.sources, "Prefixes to take builds from; a later one wins")->required();
    add_prefix(merge);
    merge.add_flag("--dry-run", options_.dry_run, "Only say what would be published");

    CLI::App& remove = add("remove", "Withdraw ops, in all their variants", run_remove);
    add_words(remove, "OP", options_.ops, "Ops to withdraw")->required();
    add_manifest(remove);
    add_prefix(remove);
    remove.add_flag("--dry-run", options_.dry_run, "Only say what would be withdrawn");

    CLI::App& prune = add("prune", "Delete builds that were replaced or withdrawn a while ago", run_prune);
    prune.add_option("--older-than", options_.older_than_days, "Longer than any job runs [7, if unshared]")
        ->type_name("DAYS");
    add_prefix(prune);
    prune.add_flag("--dry-run", options_.dry_run, "Only say what would be deleted");

    CLI::App& init =
        add("init", "Start a project: a manifest, a CPU and a CUDA kernel, their binding and a check", run_init);
    init.add_option("DIR", options_.file, "Its folder, whose name the op gets")->required()->type_name("");

    CLI::App& completions = add("completions", "Print a completion script for a shell", nullptr);
    completions.add_option("SHELL", options_.file, "bash, zsh or fish")->required()->type_name("");
    add_examples();
  }

  Exit run(Strings arguments) {
    put_command_first(app_, arguments);
    const std::string command = arguments[0];
    if (handlers_.contains(command)) refuse_empty_values(*app_.get_subcommand(command), arguments);
    if (handlers_.contains(command)) shield_words(*app_.get_subcommand(command), arguments);
    std::reverse(arguments.begin(), arguments.end());  // as CLI11 takes them
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return Exit::good;
    } catch (const CLI::ExtrasError&) {  // its own message would repeat the arguments of the user's command
      refuse_extras(*app_.get_subcommand(command));
      throw usage_error("there are words both before and after `--`", fmt::format("see `opsbuild {} --help`", command));
    } catch (const CLI::ParseError& error) {
      throw usage_error(error.what(), fmt::format("see `opsbuild {} --help`", command));
    }
    refuse_extras(*app_.get_subcommand(command));
    if (has_item(options_.sources, "") || (command == "init" && options_.file.empty())) {
      throw usage_error("a path on the command line is empty", kEmptyValueAdvice);
    }
    probe_timeout_s();  // a bad value is a usage error now, not a failed probe later
    if (options_.quiet) be_quiet();
    annotate_for_ci();
    if (command == "completions") {
      print_data(completion_script(options_.file, outline()));
      return Exit::good;
    }
    if (app_.get_subcommand(command)->get_option_no_throw("--manifest") != nullptr) take_manifest_variable();
    return handlers_.at(command)(options_);
  }

 private:
  using Handler = Exit (*)(const Options&);

  CLI::App& add(const char* name, const char* description, Handler handler) {
    handlers_[name] = handler;
    return *app_.add_subcommand(name, description)->allow_extras();
  }

  void add_examples() {
    for (const auto& [name, example] : std::map<std::string, std::string>{
             {"build", "opsbuild build --manifest ops.toml --arch \"8.0;9.0\""},
             {"run", "opsbuild run --arch 9.0 -- pip install ."},
             {"wheel", "opsbuild wheel -r requirements.txt -o wheels --arch \"8.0;9.0\""},
             {"report", "opsbuild report --strict fused_adam"},
             {"doctor", "opsbuild doctor --arch \"8.0;9.0\""},
             {"verify", "opsbuild verify fused_adam"},
             {"inspect", "opsbuild inspect build/lib/my_package/_C.so"},
             {"capture", "opsbuild capture -o ops.toml -- python train.py"},
             {"pack", "opsbuild pack -o wheels"},
             {"merge", "opsbuild merge staging --prefix /shared/ops"},
             {"remove", "opsbuild remove fused_adam"},
             {"prune", "opsbuild prune --older-than 30"},
             {"init", "opsbuild init my_op"},
             {"completions", "opsbuild completions bash > ~/.local/share/bash-completion/completions/opsbuild"}}) {
      CLI::App& command = *app_.get_subcommand(name);
      const std::string own = command.get_footer() == app_.get_footer() ? "" : "\n" + command.get_footer();
      command.footer(fmt::format("Example: {}{}", example, own));
    }
  }

  std::vector<CommandOutline> outline() {
    std::vector<CommandOutline> commands;
    for (const CLI::App* command : std::as_const(app_).get_subcommands({})) {
      commands.push_back({command->get_name(), command->get_description(), {}});
      for (const CLI::Option* option : command->get_options(&CLI::Option::nonpositional)) {
        Strings names;
        for (const std::string& name : option->get_snames()) names.push_back("-" + name);
        for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
        commands.back().options.push_back(
            {names, option->get_items_expected_min() > 0 ? option->get_type_name() : "", option->get_description()});
      }
    }
    return commands;
  }

  void take_manifest_variable() {
    const std::string named = variable("OPSBUILD_MANIFEST");
    if (named.empty() || !options_.manifest.empty() || !options_.from.empty()) return;
    if (!is_file(user_path(named))) {
      throw usage_error(fmt::format("OPSBUILD_MANIFEST is `{}`, which is not a file", named),
                        "set it to a manifest's whole path, or unset it");
    }
    options_.manifest = named;
  }

  void add_no_diagnose(CLI::App& command) {
    command.add_flag("--no-diagnose", options_.no_diagnose, "After a failure, run no experiments to find its fix");
  }

  static void add_text(CLI::App& command, const char* name, const char* type, std::string& value, const char* help) {
    command.add_option(name, value, help)->type_name(type)->take_last();
  }

  static CLI::Option* add_words(CLI::App& command, const char* name, Strings& words, const char* help) {
    const auto unshielded = [](const std::string& word) { return word.substr(0, word.find(kShield)); };
    return command.add_option(name, words, help)->type_name("")->transform(unshielded);
  }

  void add_manifest(CLI::App& command) {
    add_text(command, "--manifest", "FILE", options_.manifest,
             "The ops' TOML manifest [OPSBUILD_MANIFEST, the bundled one]");
  }

  void add_from(CLI::App& command) {
    add_text(command, "--from", "SOURCE", options_.from,
             "`deepspeed`, a kernel-builder build.toml, or a tool such as `triton`");
    command.get_option("--from")->excludes("--manifest")->excludes("--torch");
  }

  void add_torch(CLI::App& command) {
    add_text(command, "--python", "EXE", options_.torch.python,
             "The Python with torch [opsbuild's own, the active one, python3]");
    add_text(command, "--torch", "DIR", options_.torch.libtorch, "A plain libtorch, with no Python");
    command.get_option("--torch")->excludes("--python");
  }

  void add_prefix(CLI::App& command) {
    add_torch(command);
    add_text(command, "--prefix", "DIR", options_.prefix,
             "Where ops live [OPSBUILD_PREFIX, site-packages/opsbuild_prefix]");
  }

  void add_toolchain(CLI::App& command) {
    add_text(command, "--arch", "LIST", options_.arch,
             "GPU architectures [TORCH_CUDA_ARCH_LIST, the visible GPUs, torch's]");
    add_text(command, "--cuda-home", "DIR", options_.cuda_home, "The CUDA toolkit [CUDA_HOME, the best one for torch]");
    command.add_flag("--no-cuda", options_.no_cuda, "Leave CUDA code out");
  }

  void add_output(CLI::App& command, const char* strict_help) {
    add_text(command, "-o,--output", "FILE", options_.output, "Also write the report to FILE");
    command.add_flag("--json", options_.json, "Print JSON");
    command.add_flag("--strict", options_.strict, strict_help);
  }

  void add_building(CLI::App& command, const char* no_check_help) {
    add_toolchain(command);
    add_text(command, "--cpu", "LEVEL", options_.cpu,
             "x86-64, x86-64-v2 to -v4, or native [x86-64-v3, if this CPU has it]");
    add_text(command, "-j,--jobs", "N", options_.jobs, "Compilers at once [MAX_JOBS, as cores and memory allow]");
    add_text(command, "--launcher", "CMD", options_.launcher, "Put before each compile, as ccache [none]");
    add_text(command, "--build-dir", "DIR", options_.build_dir, "Where objects are kept [~/.cache/opsbuild]");
    command.add_flag("--full-headers", options_.full_headers,
                     "Compile also the parts of torch's headers that a file cannot reach");
    command.add_flag("--no-check", options_.no_check, no_check_help);
    command.add_flag("--dry-run", options_.dry_run, "Print the commands, and build nothing");
    command.add_flag("-v,--verbose", options_.verbose, "Print each command and its output");
    add_no_diagnose(command);
  }

  void add_build() {
    CLI::App& build = add("build", "Build, load-test and publish ops, and write the report", run_build);
    add_words(build, "OP", options_.ops, "Ops to build [all in the manifest]");
    add_manifest(build);
    add_prefix(build);
    add_from(build);
    build.add_flag("--substitute", options_.substitute, "Give DeepSpeed our kernel wherever one fits")->needs("--from");
    add_building(build, "Publish without running each op's check");
    build.add_flag("--pending", options_.pending, "With --dry-run: only what would run now")->needs("--dry-run");
    build.add_flag("--force", options_.force, "Compile and check everything again");
    build.add_flag("-q,--quiet", options_.quiet, "Print only warnings and errors")->excludes("--verbose");
    build.add_flag("--debug", options_.debug, "Add line information for host and GPU code");
    build.add_flag("--kernel-usage", options_.kernel_usage, "Print each kernel's registers, spills and shared memory");
    build.add_flag("--compile-commands", options_.compile_commands,
                   "From now on, keep a compile_commands.json beside the manifest");
    add_output(build, "Exit 1 if anything is skipped");
    build.footer("CXX, CXXFLAGS, LDFLAGS and NO_COLOR mean what they usually do.");
  }

  void add_run() {
    CLI::App& run = add("run", "Run a command, such as pip install, and do every extension build in it", run_run);
    add_words(run, "COMMAND", options_.command, "The command, after `--`")->required();
    run.add_flag("--strict", options_.strict,
                 "Exit 1 also if an optional build fails, none is seen, or a GPU gets no code");
    run.add_flag("--json", options_.json, "With --dry-run: print JSON");
    run.footer("The exit status is the command's, or 1 if an extension is missing or cannot work.");
    add_prefix(run);
    run.remove_option(run.get_option("--torch"));
    add_building(run, "Only warn of an extension that is missing or may not work");
    add_package_options(run);
    add_text(run, "-o,--output", "FILE", options_.output, "Write a JSON record of the run to FILE");
    add_wheels(run);
  }

  void add_package_options(CLI::App& command) {
    command.add_flag("--repair", options_.repair,
                     "Build old code from a private copy, with edits that keep its meaning");
    command
        .add_option("--build-with", options_.build_requirements,
                    "A requirement for each isolated build; may be repeated")
        ->type_name("REQUIREMENT")
        ->allow_extra_args(false);
  }

  void add_wheels(CLI::App& command) {
    add_text(command, "--wheels", "DIR", options_.wheels,
             "A folder of `wheel`, or its URL, to install from [OPSBUILD_WHEELS]");
  }

  void add_wheel() {
    CLI::App& wheel =
        add("wheel", "Build the wheels that requirements lack, into a folder that is an index", run_wheel);
    add_words(wheel, "REQUIREMENT", options_.command, "As pip takes them: a name, a URL or a folder");
    const auto add_list = [&](const char* name, const char* type, Strings& values, const char* help) {
      wheel.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
    };
    add_list("-r,--requirement", "FILE", options_.requirement_files, "A requirements file; may be repeated");
    wheel.add_option("-o,--output", options_.output, "The folder to fill")->required()->type_name("DIR");
    add_list("--python", "EXE", options_.pythons,
             "A Python with torch; may be repeated [opsbuild's own, the active one]");
    wheel.add_flag("--no-deps", options_.no_deps, "Leave out what the requirements require");
    wheel.add_flag("--no-build-isolation", options_.no_build_isolation, "Build with the packages that each Python has");
    wheel.add_flag("--strict", options_.strict, "Exit 1 also if an optional build fails");
    add_building(wheel, "Publish a wheel even if an extension is missing or may not work");
    add_package_options(wheel);
    wheel.add_flag("--json", options_.json, "With --dry-run: print JSON")->needs("--dry-run");
  }

  void add_report() {
    CLI::App& report =
        add("report", "Say what is installed, whether it fits here, and whether it could be built", run_report);
    add_words(report, "OP", options_.ops, "Ops to list [all in the prefix and in a named manifest]");
    add_manifest(report);
    add_prefix(report);
    add_from(report);
    add_toolchain(report);
    add_text(report, "--build-dir", "DIR", options_.build_dir,
             "Where a build has noted its tests of the tools [~/.cache/opsbuild]");
    add_no_diagnose(report);
    add_output(report, "Exit 1 unless every op that applies is ready");
  }

  void add_doctor() {
    CLI::App& doctor = add("doctor", "Say which installed packages cannot work with this torch and GPU", run_doctor);
    add_words(doctor, "PACKAGE", options_.ops, "Packages to judge [all that use torch or CUDA, and the prefix]");
    add_prefix(doctor);
    doctor.remove_option(doctor.get_option("--torch"));
    doctor.add_flag("--json", options_.json, "Print JSON");
    CLI::Option* fix = doctor.add_flag("--fix", options_.fix, "Rebuild each broken package, at the same version");
    doctor.add_flag("--force", options_.force, "Rebuild the named packages even if they seem to work")
        ->needs("PACKAGE");
    add_building(doctor, "");
    add_wheels(doctor);
    add_package_options(doctor);
    doctor.remove_option(doctor.get_option("--no-check"));
    doctor.get_option("--arch")->description("The GPUs to judge and build for [the visible ones]");
    doctor.get_option("--dry-run")->description("Only say what would be rebuilt");
    const std::vector<CLI::Option*> all = doctor.get_options();
    for (auto option = std::ranges::find(all, fix) + 1; option != all.end(); ++option) {
      if ((*option)->get_name() != "--arch") (*option)->needs(fix);
    }
  }

  CLI::App app_{"Builds PyTorch's C++/CUDA ops ahead of time, so that no job compiles.", "opsbuild"};
  Options options_;
  std::map<std::string, Handler> handlers_;
};

int dispatch(const Strings& arguments) {
  // The command runs itself for the probes that may hang or crash. These names are not public.
  const std::string first = arguments.empty() ? "" : arguments[0];
  unsetenv("OPSBUILD_FRONT");  // no compile of ours is a step of another `run`'s build
  if (first == "__front" && arguments.size() > 2) return stand_in_front({arguments.begin() + 1, arguments.end()});
  if (first == "__lean" && arguments.size() > 2) return stand_in_for_compiler({arguments.begin() + 1, arguments.end()});
  if (first == "__watch" && arguments.size() > 2) return watch_compile({arguments.begin() + 1, arguments.end()});
  if (first == "__driver") return print_driver();
  if (first == "__runtimes") return print_runtimes();
  if (first == "__load") return print_libtorch_load({arguments.begin() + 1, arguments.end()});
  // A pipe must not get the number of a standard stream that was closed.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  install_signal_handling();
  const Exit exit = CommandLine().run(arguments);
  throw_if_interrupted();
  return static_cast<int>(exit);
}

}  // namespace
}  // namespace opsbuild

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if stderr's own text cannot be formatted
  using namespace opsbuild;
  try {
    return dispatch({argv + 1, argv + argc});
  } catch (const Interrupted&) {
    print_note("interrupted; the prefix holds only whole builds");
    exit_interrupted();
  } catch (const Error& error) {
    print_error(error.problem());
    return static_cast<int>(error.exit());
  } catch (const fs::filesystem_error& error) {
    print_error(file_problem(error));
  } catch (const std::exception& error) {
    print_error({error.what(), "if the machine is not out of memory or processes, this is a fault in opsbuild"});
  }
  return static_cast<int>(Exit::failed);
}
