// Carries a plan out: compiles what has changed, tests it, publishes what passes, and says what happened.
#pragma once

#include <string>

#include "build/candidate.hpp"
#include "build/compile_commands.hpp"
#include "build/test_runner.hpp"
#include "compile/workplace.hpp"
#include "experiment/inquiry.hpp"
#include "plan/plan.hpp"
#include "prefix/fit.hpp"
#include "prefix/prefix.hpp"

namespace opsbuild {

struct BuildOptions {
  fs::path build_dir;
  int jobs = 0;
  bool verbose = false;
  Headers headers = Headers::lean;
  Checks checks = Checks::run;
  Diagnose diagnose = Diagnose::by_experiment;
  bool is_forced = false;
  bool wants_kernel_usage = false;
  ProjectCommands project_commands = ProjectCommands::refresh;
  std::function<TestRunner&()> runner = {};               // lends one that may have imported torch already
  std::function<Machine()> machine_for_experiments = {};  // if the build's own lacks tools that no op needs
  CountHandler on_count = CompileOptions().on_count;
};

struct BuildResult {
  Strings built;
  Strings up_to_date;
  Strings failed;
  size_t compiled = 0;           // files
  std::vector<Problem> repairs;  // they have been printed
  std::vector<Record> records;   // of the ops that were built or are up to date

  // The ops that are now in the prefix as they were planned.
  Strings made() const {
    Strings names = built;
    append(names, up_to_date);
    return names;
  }
};

// Passes over the plan's skipped ops. A failure is printed once, however many ops share it, and kept in the prefix.
BuildResult build_ops(const Plan& plan, const Machine& machine, const Host& host, const Prefix& prefix,
                      const BuildOptions& options);

// The plan without the ops that are up to date, and without the compiles whose objects are kept. It writes nothing.
std::vector<OpPlan> pending_work(const Plan& plan, const Machine& machine, const Prefix& prefix,
                                 const BuildOptions& options);

// Where objects are kept between builds: under the user's cache folder or, with no usable one, the temporary one.
fs::path default_build_dir();
// For one that the user has named. The folders that opsbuild makes there are the user's alone.
void prepare_build_dir(const fs::path& folder);

}  // namespace opsbuild
