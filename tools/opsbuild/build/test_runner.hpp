// Loads libraries and runs checks in the target torch, each in a child process of its own, so a crash is only a result.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/load.hpp"
#include "support/json.hpp"
#include "support/process.hpp"

namespace opsbuild {

// Opens one library, with every symbol bound.
struct LoadTest {
  fs::path library;
  std::string module = {};  // import it under this name, rather than only open it
  Strings preloads = {};    // libraries to open first, globally
  bool runs_exit_handlers = false;
  Environment environment = {};  // if it has any, the test takes another import of torch
  double timeout_s = 0;          // 0 for the usual limit
};

// Uses an op as a job would, through `opsbuild.load`.
struct Check {
  std::string op;
  std::optional<fs::path> script;        // with none, the op is only loaded, which runs its on_load file
  Strings prefixes = {};                 // where `opsbuild.load` looks first
  std::optional<std::string> gpus = {};  // its CUDA_VISIBLE_DEVICES, unless it may use them all
  Environment environment = {};
};

struct TestResult {
  bool ok = false;
  std::string output = {};  // its last line says how the child ended
  Strings operators = {};
  Strings namespaces = {};
  Strings changes = {};  // what else loading has changed in the process, such as "the working folder"
  Strings gpus = {};     // those that torch could use during a check, as "sm_90"
};

// Thrown by a test that could not begin.
struct TorchDoesNotLoad : Error {
  using Error::Error;
  std::string output;
};

// All tests share one import of torch. The constructor starts _scripts/test_runner.py, which imports torch while the
// caller goes on to compile, and then forks a child for each test. With --torch there is no Python, so the command
// starts itself for each load test, and only `load` may be called.
//
// Each function returns its results in the order of its tests, and throws if torch itself does not load.
class TestRunner {
 public:
  // `scratch` is a folder to work in.
  TestRunner(const Platform& platform, const fs::path& scratch);

  std::vector<TestResult> load(const std::vector<LoadTest>& tests);
  // Opens the libraries in one process, in order. `changes` lists the kernels that those from `first_new` on replace.
  TestResult load_together(const std::vector<LoadTest>& tests, size_t first_new);
  std::vector<TestResult> check(const std::vector<Check>& checks);
  // Does as `run` does, for a command that is this Python and a script, but spares it the import of torch.
  Outcome run_script(const Command& command);

  // After a test: the files that a process has mapped once it has loaded torch.
  const Paths& loaded() const { return loaded_; }

  // For a library that did not load. The result uses this object to repeat the test.
  FailedWork describe(const LoadTest& test, const TestResult& result, const std::optional<Origin>& origin);
  FailedWork describe(const TorchDoesNotLoad& error);
  Problem explain(const LoadTest& test, const TestResult& result, const std::optional<Origin>& origin) {
    return untried_problem(describe(test, result, origin));
  }

 private:
  Json ask(const Json& jobs, const Environment& environment = {}, double timeout_s = 0);
  std::vector<TestResult> run_in_python(const Json& jobs, const Environment& environment = {}, double timeout_s = 0);
  Process& python_with(const Environment& environment, double timeout_s);
  Outcome repeat(LoadTest test, const LoadRequest& request);
  // Those of the tests that need no variables of their own run side by side.
  template <typename Test>
  std::vector<TestResult> run_all(const std::vector<Test>& tests, const Json& jobs);
  std::vector<TestResult> load_in_libtorch(const std::vector<LoadTest>& tests);

  const Platform& platform_;
  fs::path scratch_;
  // The usual one, and the last with other variables.
  std::optional<Process> python_;
  std::optional<Process> other_python_;
  Environment other_environment_;
  Paths loaded_;
};

// Preloads the runtime of a sanitizer, if the library needs one.
Environment environment_for(const fs::path& library, const Platform& platform);

// The child behind --torch: opens torch's libraries and, after a "--", the others. The last is the one under test.
int print_libtorch_load(const Strings& libraries);

}  // namespace opsbuild
