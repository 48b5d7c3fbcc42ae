// The command line as it was typed, and the values that the pipeline takes, made from it and from the environment.
// `Options` itself goes no further than this folder.
#pragma once

#include <memory>
#include <string>

#include "build/build.hpp"
#include "machine/platform.hpp"
#include "pipeline/reporting.hpp"
#include "session/prebuild.hpp"
#include "sources/kernels/project.hpp"

namespace opsbuild {

struct Options {
  Strings ops;
  std::string file;  // init and completions
  Strings command;   // capture and run; for wheel, the requirements
  Strings sources;   // merge and inspect
  std::string manifest;
  std::string from;
  bool substitute = false;
  TorchChoice torch;
  std::string prefix;
  std::string arch;
  std::string cpu;
  std::string cuda_home;
  bool no_cuda = false;
  std::string jobs;
  std::string launcher;
  std::string build_dir;
  std::string output;
  std::string format;         // pack
  std::string wheels;         // --wheels; without it, a session takes OPSBUILD_WHEELS
  Strings requirement_files;  // wheel
  Strings pythons;            // wheel
  Strings build_requirements;
  std::optional<double> older_than_days;
  bool no_deps = false;
  bool no_build_isolation = false;
  bool no_check = false;
  bool strict = false;
  bool json = false;
  bool dry_run = false;
  bool pending = false;
  bool verbose = false;
  bool quiet = false;
  bool force = false;
  bool debug = false;
  bool kernel_usage = false;
  bool compile_commands = false;
  bool no_diagnose = false;
  bool full_headers = false;
  bool fix = false;
  bool repair = false;

  Diagnose diagnose() const { return no_diagnose ? Diagnose::by_wording : Diagnose::by_experiment; }
};

// The ops of --manifest, or the bundled ones. Throws for a fault in the file.
Catalog chosen_manifest(const Options& options);
// The tool that --from names, or null.
const Prebuilder* chosen_prebuilder(const Options& options);
// The project that --from names, if that is neither DeepSpeed nor such a tool.
KernelProject chosen_kernel_project(const Options& options);
// That manifest, or what --from names. A tool's source has no ops.
std::unique_ptr<Source> chosen_source(const Options& options);

// The ops that are named on the command line, which may be separated by commas too.
Strings typed_names(const Options& options);
Strings full_names(const Options& options, const Source& source);

// " --python EXE" for a command in a hint, or nothing if no Python was named.
std::string python_option(const Options& options);

// For judging what is built already: this machine, with the GPUs of --arch in place of its own.
Host chosen_host(const Options& options, const Platform& platform);

// Its root is empty when none was named and there is no Python to hold the default one.
NamedPrefix chosen_prefix(const Options& options, const Platform& platform);
// The same, but throws where there is none.
NamedPrefix required_prefix(const Options& options, const Platform& platform);

// The ops that a prefix holds. Throws if it has neither ops nor entries, or this user may not look.
Strings required_ops(const NamedPrefix& where);

// Its `build_dir` need not exist, or be usable.
Request chosen_request(const Options& options, const Source& source, const Platform& platform, Purpose purpose);

// Throws unless the words after `--` begin with a program. `example` shows how to write them.
void require_command(const Options& options, const std::string& example);
// Probes the machine for that command.
std::unique_ptr<Session> chosen_session(const Options& options, Builds builds);
// The same, for a tool that compiles with no job.
std::unique_ptr<Session> chosen_session(const Options& options, const Platform& platform, const Prebuilder& tool);
// The same, for a command that adds to that folder of wheels.
std::unique_ptr<Session> chosen_session(const Options& options, const Platform& platform, const fs::path& wheels);

// 0 to follow the cores and the memory.
int chosen_jobs(const Options& options);

// Call it first where the tools are going to be probed.
void start_hashing_tools(const Options& options);

fs::path chosen_build_dir(const Options& options);
BuildOptions chosen_build_options(const Options& options, const Request& request);

}  // namespace opsbuild
