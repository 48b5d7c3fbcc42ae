#include "build/test_runner.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

#include <cfloat>
#include <csignal>

#include "machine/child_result.hpp"
#include "machine/torch.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Importing torch from a cold network file system takes minutes, and a check is the user's own program.
double test_timeout_s() {
  return 10 * probe_timeout_s();
}

Error torch_does_not_load(const Platform& platform, const Outcome& outcome) {
  const std::string python = platform.python.executable;
  return Error({fmt::format("torch {} itself does not load: {} {}", platform.torch.version,
                            python.empty() ? "opening it" : python, outcome.summary()),
                python.empty() ? "put the libraries that libtorch needs on LD_LIBRARY_PATH"
                               : fmt::format("mend that first; `{} -c 'import torch'` shows it", shell_quote(python))});
}

Paths loaded_files(const Json& result) {
  const Strings files = result.value("loaded", Strings());
  return {files.begin(), files.end()};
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
  if (platform.python.executable.empty()) return;
  Command command{{platform.python.executable, own_file("python/opsbuild/_scripts/test_runner.py"), scratch,
                   std::to_string(test_timeout_s()), std::to_string(platform.resources.cores)}};
  command.timeout_s = 0;  // it keeps the limits itself: one for importing torch, and one for each test
  python_.emplace(command);
}

std::vector<TestResult> TestRunner::load(const std::vector<LoadTest>& tests) {
  if (!python_) return load_in_libtorch(tests);
  Json jobs = Json::array();
  for (const LoadTest& test : tests) jobs.push_back({{"action", "load"}, {"arguments", load_job(test)}});
  return run_in_python(jobs);
}

TestResult TestRunner::load_together(const std::vector<LoadTest>& tests, size_t first_new) {
  Json arguments = {{"tests", Json::array()}, {"first_new", first_new}};
  for (const LoadTest& test : tests) arguments["tests"].push_back(load_job(test));
  Json jobs = Json::array();
  jobs.push_back({{"action", "load_together"}, {"arguments", arguments}});
  return run_in_python(jobs).front();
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
  return run_in_python(jobs);
}

std::vector<TestResult> TestRunner::run_in_python(const Json& jobs) {
  if (jobs.empty()) return {};
  const std::string name = "tests-" + unique_name();
  const fs::path results_file = scratch_ / (name + ".results");
  write_file(scratch_ / name, stored_text(jobs));
  if (std::optional<Outcome> ended = python_->ask(name, [&] { return is_file(results_file); })) {
    if (ended->signal == SIGALRM) ended->timed_out_after_s = test_timeout_s();
    throw torch_does_not_load(platform_, *ended);
  }
  const Json report = parse_json(read_file(results_file));
  loaded_ = loaded_files(report);
  std::vector<TestResult> results;
  for (const Json& result : report.at("results")) {
    Outcome child;
    child.signal = result["signal"];
    child.exit_status = result["exit_status"];
    if (child.signal == SIGALRM) child.timed_out_after_s = test_timeout_s();
    const Json& found = result["found"];
    results.push_back({child.ok() && found.value("finished", false),
                       trim(result["output"].get<std::string>() + "\n" + child.ending()),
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
    Command command{argv, {}, {}, test_timeout_s()};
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

Problem TestRunner::explain(const LoadTest& test, const TestResult& result, const std::optional<Origin>& origin) const {
  LoadFailure failure{test.library, origin, result.output, read_elf(test.library, Symbols::read), {}};
  if (has_text(result.output, "undefined symbol")) {
    const Paths preloads(test.preloads.begin(), test.preloads.end());
    failure.linkage = resolve_linkage(failure.elf, test.library, loaded_, platform_.torch.nvidia_dirs, preloads);
  }
  return explain_load_failure(failure, platform_);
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
