// The command line, and the one place where an exception becomes a message and an exit status.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>

#include "build/test_runner.hpp"
#include "cli/commands.hpp"
#include "machine/driver.hpp"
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
    add_report();

    CLI::App& verify =
        add("verify", "Check checksums, load each op, and run its check on the CPU and each GPU", run_verify);
    verify.add_option("OP", options_.ops, "Ops to verify [all in the prefix]")->type_name("");
    add_manifest(verify);
    add_prefix(verify);
    verify.add_flag("--json", options_.json, "Print JSON");

    CLI::App& inspect = add("inspect", "Say why any extension library does or does not load in torch", run_inspect);
    inspect.add_option("FILE", options_.file, "A .so file; it is loaded, so its code runs")->required()->type_name("");
    add_torch(inspect);
    inspect.add_flag("--json", options_.json, "Print JSON");

    CLI::App& capture = add("capture", "Write a manifest of what a command compiles just in time", run_capture);
    capture.add_option("COMMAND", options_.command, "The command, after `--`")->required()->type_name("");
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
    merge.add_option("SOURCE", options_.sources, "Prefixes to take builds from; a later one wins")
        ->required()
        ->type_name("");
    add_prefix(merge);
    merge.add_flag("--dry-run", options_.dry_run, "Only say what would be published");

    CLI::App& remove = add("remove", "Withdraw ops, in all their variants", run_remove);
    remove.add_option("OP", options_.ops, "Ops to withdraw")->required()->type_name("");
    add_manifest(remove);
    add_prefix(remove);
    remove.add_flag("--dry-run", options_.dry_run, "Only say what would be withdrawn");

    CLI::App& prune = add("prune", "Delete builds that were replaced or withdrawn a while ago", run_prune);
    prune.add_option("--older-than", options_.older_than_days, "How long ago [7]")->type_name("DAYS");
    add_prefix(prune);
    prune.add_flag("--dry-run", options_.dry_run, "Only say what would be deleted");
  }

  Exit run(Strings arguments) {
    put_command_first(arguments);
    const std::string command = arguments[0];
    if (handlers_.contains(command)) refuse_empty_values(*app_.get_subcommand(command), arguments);
    std::reverse(arguments.begin(), arguments.end());  // as CLI11 takes them
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return Exit::good;
    } catch (const CLI::ParseError& error) {
      throw usage_error(error.what(), fmt::format("see `opsbuild {} --help`", command));
    }
    refuse_extras(*app_.get_subcommand(command));
    if (has_item(options_.sources, "") || (command == "inspect" && options_.file.empty())) {
      throw usage_error("a path on the command line is empty", kEmptyValueAdvice);
    }
    probe_timeout_s();  // a bad value is a usage error now, not a failed probe later
    return handlers_.at(command)(options_);
  }

 private:
  using Handler = Exit (*)(const Options&);

  CLI::App& add(const char* name, const char* description, Handler handler) {
    handlers_[name] = handler;
    return *app_.add_subcommand(name, description)->allow_extras();
  }

  static void add_text(CLI::App& command, const char* name, const char* type, std::string& value, const char* help) {
    command.add_option(name, value, help)->type_name(type)->take_last();
  }

  void add_manifest(CLI::App& command) {
    add_text(command, "--manifest", "FILE", options_.manifest, "The ops' TOML manifest [the bundled one]");
  }

  void add_from(CLI::App& command) {
    add_text(command, "--from", "SOURCE", options_.from,
             "Take the ops from `deepspeed`, or from a kernel-builder build.toml");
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
    command.add_flag("--no-check", options_.no_check, no_check_help);
    command.add_flag("--dry-run", options_.dry_run, "Print the commands, and build nothing");
    command.add_flag("-v,--verbose", options_.verbose, "Print why each op is built, and each command and its output");
  }

  void add_build() {
    CLI::App& build = add("build", "Build, load-test and publish ops, and write the report", run_build);
    build.add_option("OP", options_.ops, "Ops to build [all in the manifest]")->type_name("");
    add_manifest(build);
    add_prefix(build);
    add_from(build);
    build.add_flag("--substitute", options_.substitute, "Give DeepSpeed our kernel wherever one fits")->needs("--from");
    add_building(build, "Publish without running each op's check");
    add_output(build, "Exit 1 if anything is skipped");
    build.footer("CXX, CXXFLAGS, LDFLAGS and NO_COLOR mean what they usually do.");
  }

  void add_run() {
    CLI::App& run = add("run", "Run a command, such as pip install, and do every extension build in it", run_run);
    run.add_option("COMMAND", options_.command, "The command, after `--`")->required()->type_name("");
    run.add_flag("--strict", options_.strict, "Exit 1 if a build fails, or none is seen");
    run.add_flag("--json", options_.json, "With --dry-run: print JSON");
    run.footer("The exit status is the command's.");
    CLI::App& step = add("__step", "", run_step);
    step.group("")->add_option("ORDER", options_.file);
    for (CLI::App* command : {&run, &step}) {
      add_prefix(*command);
      command->remove_option(command->get_option("--torch"));
      add_building(*command, "Only warn of a library that lacks a symbol");
    }
  }

  void add_report() {
    CLI::App& report =
        add("report", "Say what is installed, whether it fits here, and whether it could be built", run_report);
    report.add_option("OP", options_.ops, "Ops to list [all in the manifest and the prefix]")->type_name("");
    add_manifest(report);
    add_prefix(report);
    add_from(report);
    add_toolchain(report);
    add_output(report, "Exit 1 unless every op that applies is ready");
  }

  bool takes_value(const std::string& argument) const {
    return std::ranges::any_of(handlers_, [&](const auto& handler) {
      const CLI::Option* option = app_.get_subcommand(handler.first)->get_option_no_throw(argument);
      return option != nullptr && option->get_items_expected_min() > 0;
    });
  }

  // Options may stand before the command, and with no command it is `build`.
  void put_command_first(Strings& arguments) const {
    auto word = arguments.begin();
    while (word != arguments.end() && word->starts_with('-'))
      word += takes_value(*word) && word + 1 != arguments.end() ? 2 : 1;
    if (word == arguments.end()) {
      const bool for_us = !arguments.empty() && has_item(Strings{"-h", "--help", "--version"}, arguments[0]);
      if (!for_us) arguments.insert(arguments.begin(), "build");
    } else if (*word == "help") {
      *word = "--help";
      if (word + 1 != arguments.end() && handlers_.contains(word[1])) std::swap(word[0], word[1]);
    } else if (handlers_.contains(*word)) {
      std::rotate(arguments.begin(), word, word + 1);
    } else {
      Strings commands;
      for (const auto& handler : handlers_) commands.push_back(handler.first);
      std::erase(commands, "__step");
      const std::string guess = nearest(*word, commands);
      throw usage_error(
          fmt::format("there is no command `{}`", *word),
          fmt::format("{} To build an op, run `opsbuild build {}`",
                      is_slip_for(*word, guess) ? fmt::format("did you mean `opsbuild {}`?", guess)
                                                : fmt::format("the commands are {}.", join_prose(commands)),
                      *word));
    }
  }

  // An unset shell variable gives one, and the option's default may then be the very thing that must not be touched.
  static void refuse_empty_values(const CLI::App& command, const Strings& arguments) {
    for (size_t i = 1; i < arguments.size() && arguments[i] != "--"; ++i) {
      const std::string name = arguments[i].substr(0, arguments[i].find('='));
      const CLI::Option* option = name.starts_with('-') ? command.get_option_no_throw(name) : nullptr;
      if (option == nullptr || !has_item(Strings{"FILE", "DIR", "EXE", "N", "DAYS", "SOURCE"}, option->get_type_name()))
        continue;
      if (name == arguments[i] && i + 1 == arguments.size()) continue;
      if (clean_value(name == arguments[i] ? arguments[i + 1] : arguments[i].substr(name.size() + 1)).empty()) {
        throw usage_error(fmt::format("the value of {} is empty", name),
                          fmt::format("{}; see `opsbuild {} --help`", kEmptyValueAdvice, command.get_name()));
      }
    }
  }

  static void refuse_extras(const CLI::App& command) {
    Strings extras = command.remaining();
    std::erase(extras, "--");
    if (extras.empty()) return;
    Strings names;
    for (const CLI::Option* option : command.get_options()) names.push_back(option->get_name());
    const std::string typed = extras[0].substr(0, extras[0].find('='));
    const std::string guess = nearest(typed, names);
    throw usage_error(
        fmt::format("`opsbuild {}` does not take `{}`", command.get_name(), typed),
        fmt::format("{}`opsbuild {} --help` lists what it takes",
                    typed.starts_with('-') && is_slip_for(typed, guess) ? fmt::format("did you mean {}? ", guess)
                    : command.get_option_no_throw("COMMAND") != nullptr ? "put `--` before your command; "
                                                                        : "",
                    command.get_name()));
  }

  static constexpr const char* kEmptyValueAdvice =
      "if it comes from a shell variable, set that; for the default, leave it out";

  CLI::App app_{"Builds PyTorch's C++/CUDA ops ahead of time, so that no job compiles.", "opsbuild"};
  Options options_;
  std::map<std::string, Handler> handlers_;
};

int dispatch(const Strings& arguments) {
  // The command runs itself for the probes that may hang or crash. These names are not public.
  const std::string first = arguments.empty() ? "" : arguments[0];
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
    if (argc < 2 || argv[1] != std::string_view("__step"))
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
