#include "build/test_runner.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

#include <cfloat>
#include <csignal>
#include <utility>

#include "machine/child_result.hpp"
#include "machine/torch.hpp"
#include "support/console.hpp"
#include "support/dependencies.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Importing torch from a cold network file system takes minutes, and a check is the user's own program.
double test_timeout_s() {
  return 10 * probe_timeout_s();
}

TorchDoesNotLoad torch_does_not_load(const Platform& platform, const Outcome& outcome) {
  const std::string python = platform.python.executable;
  TorchDoesNotLoad error({fmt::format("torch {} itself does not load: {} {}", platform.torch.version,
                                      python.empty() ? "opening it" : python, outcome.summary()),
                          python.empty()
                              ? "put the libraries that libtorch needs on LD_LIBRARY_PATH"
                              : fmt::format("mend that first; `{} -c 'import torch'` shows it", shell_quote(python))});
  error.output = trim(outcome.output) + "\n" + outcome.ending();
  return error;
}

Paths loaded_files(const Json& result) {
  const Strings files = result.value("loaded", Strings());
  return {files.begin(), files.end()};
}

Outcome outcome_of(const Json& result) {
  Outcome child{
      .output = result["output"], .exit_status = result["exit_status"], .signal = result["signal"], .start_error = ""};
  if (child.signal == SIGALRM) child.timed_out_after_s = test_timeout_s();
  return child;
}

Json load_job(const LoadTest& test) {
  return {{"library", test.library.string()},
          {"module", test.module},
          {"preloads", test.preloads},
          {"runs_exit_handlers", test.runs_exit_handlers}};
}

constexpr const char* kModeChanged = "opsbuild: the floating-point mode has changed";

// Results that differ with the handling of denormal numbers, the direction of rounding, and the x87's precision.
std::string sample_of_arithmetic() {
  const volatile double smallest = DBL_MIN;
  const volatile double one = 1;
  const volatile long double long_one = 1;
  return fmt::format("{:a} {:a} {:a} {:a}", smallest / 2 * one, one / 10, -one / 10, long_one / 3);
}

}  // namespace

TestRunner::TestRunner(const Platform& platform, const fs::path& scratch) : platform_(platform), scratch_(scratch) {
  if (!platform.python.executable.empty()) python_with({}, 0);
}

Process& TestRunner::python_with(const Environment& environment, double timeout_s) {
  std::optional<Process>& python = environment.empty() ? python_ : other_python_;
  if (python && (environment.empty() || environment == other_environment_)) return *python;
  if (!environment.empty()) other_environment_ = environment;
  // It keeps the limits itself: one for importing torch, and one for each test.
  return python.emplace(
      Command{{platform_.python.executable, own_file("python/opsbuild/_scripts/test_runner.py"), scratch_,
               std::to_string(timeout_s > 0 ? timeout_s : test_timeout_s()), std::to_string(platform_.resources.cores)},
              {},
              environment,
              0});
}

template <typename Test>
std::vector<TestResult> TestRunner::run_all(const std::vector<Test>& tests, const Json& jobs) {
  Json usual = Json::array();
  for (size_t i = 0; i < tests.size(); ++i) {
    if (tests[i].environment.empty()) usual.push_back(jobs[i]);
  }
  std::vector<TestResult> results = run_in_python(usual);
  for (size_t i = 0; i < tests.size(); ++i) {
    if (tests[i].environment.empty()) continue;
    const TestResult result =
        run_in_python(Json::array({jobs[i]}), tests[i].environment, jobs[i].value("timeout_s", 0.0)).front();
    results.insert(results.begin() + static_cast<long>(i), result);
  }
  return results;
}

std::vector<TestResult> TestRunner::load(const std::vector<LoadTest>& tests) {
  if (platform_.python.executable.empty()) return load_in_libtorch(tests);
  Json jobs = Json::array();
  for (const LoadTest& test : tests)
    jobs.push_back({{"action", "load"}, {"arguments", load_job(test)}, {"timeout_s", test.timeout_s}});
  return run_all(tests, jobs);
}

TestResult TestRunner::load_together(const std::vector<LoadTest>& tests, size_t first_new) {
  Json arguments = {{"tests", Json::array()}, {"first_new", first_new}};
  Environment environment;
  for (const LoadTest& test : tests) {
    arguments["tests"].push_back(load_job(test));
    environment.insert(test.environment.begin(), test.environment.end());
  }
  Json jobs = Json::array();
  jobs.push_back({{"action", "load_together"}, {"arguments", arguments}});
  return run_in_python(jobs, environment).front();
}

std::vector<TestResult> TestRunner::check(const std::vector<Check>& checks) {
  Json jobs = Json::array();
  for (const Check& check : checks) {
    const Json arguments = {{"op", check.op},
                            {"script", check.script ? Json(check.script->string()) : Json()},
                            {"prefixes", check.prefixes},
                            {"gpus", check.gpus ? Json(*check.gpus) : Json()}};
    jobs.push_back({{"action", "check"}, {"arguments", arguments}});
  }
  return run_all(checks, jobs);
}

Outcome TestRunner::run_script(const Command& command) {
  Json variables = Json::object();
  for (const auto& [name, value] : command.environment) variables[name] = value.value_or("");
  const Json arguments = {{"script", command.argv.at(1)},
                          {"words", Strings(command.argv.begin() + 2, command.argv.end())},
                          {"folder", command.folder.string()},
                          {"variables", variables}};
  const Json job = {{"action", "run_script"}, {"arguments", arguments}, {"timeout_s", command.timeout_s}};
  return outcome_of(ask(Json::array({job})).at(0));
}

Json TestRunner::ask(const Json& jobs, const Environment& environment, double timeout_s) {
  const std::string name = "tests-" + unique_name();
  const fs::path results_file = scratch_ / (name + ".results");
  write_file(scratch_ / name, stored_text(jobs));
  if (std::optional<Outcome> ended =
          python_with(environment, timeout_s).ask(name, [&] { return is_file(results_file); })) {
    (environment.empty() ? python_ : other_python_).reset();
    if (ended->signal == SIGALRM) ended->timed_out_after_s = test_timeout_s();
    throw torch_does_not_load(platform_, *ended);
  }
  const Json report = parse_json(read_file(results_file));
  loaded_ = loaded_files(report);
  return report.at("results");
}

std::vector<TestResult> TestRunner::run_in_python(const Json& jobs, const Environment& environment, double timeout_s) {
  if (jobs.empty()) return {};
  std::vector<TestResult> results;
  for (const Json& result : ask(jobs, environment, timeout_s)) {
    const Outcome child = outcome_of(result);
    const Json& found = result["found"];
    results.push_back({child.ok() && found.value("finished", false), trim(child.output + "\n" + child.ending()),
                       found.value("operators", Strings()), found.value("namespaces", Strings()),
                       found.value("changes", Strings()), found.value("gpus", Strings())});
  }
  return results;
}

std::vector<TestResult> TestRunner::load_in_libtorch(const std::vector<LoadTest>& tests) {
  Strings argv = {own_program(), "__load"};
  for (const char* name : {"libtorch_global_deps.so", "libtorch.so"}) {
    if (const fs::path library = torch_library(platform_.torch, name); !library.empty()) argv.push_back(library);
  }
  std::vector<TestResult> results;
  for (const LoadTest& test : tests) {
    Command command{argv, {}, test.environment, test.timeout_s > 0 ? test.timeout_s : test_timeout_s()};
    command.argv.emplace_back("--");
    append(command.argv, test.preloads);
    command.argv.push_back(test.library);
    const Outcome outcome = run(command);
    const std::optional<Json> report = find_result(outcome.output);
    if (!report) throw torch_does_not_load(platform_, outcome);
    loaded_ = loaded_files(*report);
    const size_t after_report = outcome.output.find('\n', outcome.output.rfind(kResultMark));
    results.push_back(
        {.ok = outcome.ok(), .output = trim(outcome.output.substr(after_report) + "\n" + outcome.ending())});
    if (has_text(outcome.output, kModeChanged)) results.back().changes = {"the floating-point mode"};
  }
  return results;
}

Outcome TestRunner::repeat(LoadTest test, const LoadRequest& request) {
  test.library = request.library;
  append(test.preloads, request.preloads);
  for (const auto& [name, value] : request.environment) test.environment[name] = value;
  test.timeout_s = request.timeout_s;
  try {
    const TestResult result = load({test}).front();
    return {.output = result.output, .exit_status = result.ok ? 0 : 1, .start_error = ""};
  } catch (const TorchDoesNotLoad& error) {
    return {.output = error.output, .exit_status = 1, .start_error = ""};
  }
}

FailedWork TestRunner::describe(const TorchDoesNotLoad& error) {
  return {.stage = Stage::load,
          .error = error.problem().cause,
          .guess = {{"", error.problem().fix}, has_text(error.output, "did not finish") ? Trust::all : Trust::cause},
          .output = error.output,
          .library = torch_library(platform_.torch, "libc10.so"),
          .load = [this](const LoadRequest& request) { return repeat({}, request); }};
}

FailedWork TestRunner::describe(const LoadTest& test, const TestResult& result, const std::optional<Origin>& origin) {
  LoadFailure failure{test.library, origin, result.output, read_elf(test.library, Symbols::read), {}};
  if (has_text(result.output, "undefined symbol")) {
    const Paths preloads(test.preloads.begin(), test.preloads.end());
    failure.linkage = resolve_linkage(failure.elf, test.library, loaded_, platform_.torch.nvidia_dirs, preloads);
  }
  FailedWork work{.stage = Stage::load,
                  .guess = explain_load_failure(failure, platform_),
                  .output = result.output,
                  .library = test.library,
                  .load = [this, test](const LoadRequest& request) { return repeat(test, request); }};
  work.error = std::exchange(work.guess.finding.cause, "");
  if (origin) work.project = {*origin};
  return work;
}

Environment environment_for(const fs::path& library, const Platform& platform) {
  for (const Dependency& found :
       added_dependencies(library, platform.runtimes.libraries, platform.torch.nvidia_dirs, Symbols::skip)) {
    if (!is_sanitizer_runtime(found.name) || found.file.empty()) continue;
    // Without libstdc++ there from the start, the runtime ends the process at its first C++ exception.
    return {{"LD_PRELOAD", trim(fmt::format("{} libstdc++.so.6 {}", found.file.string(), variable("LD_PRELOAD")))}};
  }
  return {};
}

int print_libtorch_load(const Strings& libraries) {
  Strings loaded;
  const auto add = [](dl_phdr_info* info, size_t, void* list) {
    static_cast<Strings*>(list)->emplace_back(info->dlpi_name);
    return 0;
  };
  bool is_torchs = true;
  for (const std::string& library : libraries) {
    if (library == "--") {
      is_torchs = false;
      dl_iterate_phdr(add, &loaded);
      print_data(result_line({{"loaded", loaded}}));
      continue;
    }
    const bool is_under_test = !is_torchs && &library == &libraries.back();
    const std::string before = sample_of_arithmetic();
    if (dlopen(library.c_str(), is_under_test ? RTLD_NOW : RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
      print_note(dlerror());
      _exit(1);
    }
    if (is_under_test && sample_of_arithmetic() != before) print_note(kModeChanged);
  }
  _exit(0);
}

}  // namespace opsbuild
