#include "build/trials.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

#include <cfloat>
#include <csignal>

#include "machine/child_result.hpp"
#include "machine/torch.hpp"
#include "prefix/fit.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Importing torch from a cold network file system takes minutes, and a check is the user's own program.
double trial_timeout_s() {
  return 10 * probe_timeout_s();
}

Error torch_does_not_load(const Machine& machine, const Outcome& outcome) {
  const std::string python = machine.python.executable;
  return Error({fmt::format("torch {} itself does not load: {} {}", machine.torch.version,
                            python.empty() ? "opening it" : python, outcome.summary()),
                python.empty() ? "put the libraries that libtorch needs on LD_LIBRARY_PATH"
                               : fmt::format("mend that first; `{} -c 'import torch'` shows it", shell_quote(python))});
}

Paths loaded_files(const Json& result) {
  const Strings files = result.value("loaded", Strings());
  return {files.begin(), files.end()};
}

Json jobs_json(const std::vector<Trial>& trials) {
  Json jobs = Json::array();
  for (const Trial& trial : trials) {
    jobs.push_back({{"library", trial.library.string()},
                    {"module", trial.module},
                    {"preloads", trial.preloads},
                    {"runs_exit_handlers", trial.runs_exit_handlers},
                    {"together", jobs_json(trial.together)},
                    {"settled", trial.settled},
                    {"check", trial.check.string()},
                    {"prefixes", trial.prefixes},
                    {"gpus", trial.gpus ? Json(*trial.gpus) : Json()}});
  }
  return jobs;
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

Trials::Trials(const Machine& machine, const fs::path& scratch) : machine_(machine), scratch_(scratch) {
  if (machine.python.executable.empty()) return;
  Command command{{machine.python.executable, own_file("python/opsbuild/_probes/trials.py"), scratch,
                   std::to_string(trial_timeout_s()), std::to_string(machine.resources.cores)}};
  command.timeout_s = 0;  // it keeps the limits itself: one for importing torch, and one for each trial
  python_.emplace(command);
}

std::vector<TrialResult> Trials::run(const std::vector<Trial>& trials) {
  if (trials.empty()) return {};
  return python_ ? run_in_python(trials) : run_in_libtorch(trials);
}

std::vector<TrialResult> Trials::run_in_python(const std::vector<Trial>& trials) {
  const std::string name = "trials-" + unique_name();
  const fs::path results_file = scratch_ / (name + ".results");
  write_file(scratch_ / name, stored_text(jobs_json(trials)));
  if (std::optional<Outcome> ended = python_->ask(name, [&] { return is_file(results_file); })) {
    if (ended->signal == SIGALRM) ended->timed_out_after_s = trial_timeout_s();
    throw torch_does_not_load(machine_, *ended);
  }
  const Json report = parse_json(read_file(results_file));
  loaded_ = loaded_files(report);
  std::vector<TrialResult> results;
  for (const Json& result : report.at("results")) {
    Outcome child;
    child.signal = result["signal"];
    child.exit_status = result["exit_status"];
    if (child.signal == SIGALRM) child.timed_out_after_s = trial_timeout_s();
    const Json& found = result["found"];
    results.push_back({child.ok() && found.value("finished", false),
                       trim(result["output"].get<std::string>() + "\n" + child.ending()),
                       found.value("operators", Strings()), found.value("namespaces", Strings()),
                       found.value("changes", Strings()), found.value("gpus", Strings())});
  }
  return results;
}

std::vector<TrialResult> Trials::run_in_libtorch(const std::vector<Trial>& trials) {
  Strings argv = {own_program(), "__load"};
  for (const char* name : {"libtorch_global_deps.so", "libtorch.so"}) {
    if (const fs::path library = torch_library(machine_.torch, name); !library.empty()) argv.push_back(library);
  }
  std::vector<TrialResult> results;
  for (const Trial& trial : trials) {
    Command command{argv, {}, {}, trial_timeout_s()};
    command.argv.emplace_back("--");
    append(command.argv, trial.preloads);
    command.argv.push_back(trial.library);
    const Outcome outcome = opsbuild::run(command);
    const std::optional<Json> report = find_result(outcome.output);
    if (!report) throw torch_does_not_load(machine_, outcome);
    loaded_ = loaded_files(*report);
    const size_t after_report = outcome.output.find('\n', outcome.output.rfind(kResultMark));
    results.push_back({outcome.ok(),
                       trim(outcome.output.substr(after_report) + "\n" + outcome.ending()),
                       {},
                       {},
                       has_text(outcome.output, kModeChanged) ? Strings{"the floating-point mode"} : Strings(),
                       {}});
  }
  return results;
}

Problem Trials::explain(const Trial& trial, const TrialResult& result, Origin origin) const {
  LoadFailure failure{trial.library, origin, result.output, read_elf(trial.library, Symbols::read), {}};
  if (has_text(result.output, "undefined symbol")) {
    const Paths preloads(trial.preloads.begin(), trial.preloads.end());
    failure.linkage = resolve_linkage(failure.elf, trial.library, loaded_, machine_.torch.nvidia_dirs, preloads);
  }
  return explain_load_failure(failure, machine_);
}

Trial load_trial(const Record& record, const std::vector<Prefix>& prefixes, const Machine& machine) {
  Trial trial{prefixes.front().library(record), record.module};
  // CUDA code may end badly only for want of a GPU, and a user cannot mend DeepSpeed's.
  trial.runs_exit_handlers = record.needs.cuda.empty() && record.needs.deepspeed.empty();
  if (record.preloads.empty()) return trial;
  Host host = host_of(machine);
  host.accelerator = record.needs.accelerator;
  for (const std::string& op : record.preloads) {
    for (const Prefix& prefix : prefixes) {
      const std::vector<Record> records = prefix.read_records(op).records;
      const std::optional<Record> chosen = records.empty() ? std::nullopt : choose_record(records, host, "").record;
      if (!chosen) continue;
      trial.preloads.push_back(prefix.library(*chosen));
      break;
    }
  }
  return trial;
}

Trial check_trial(const Record& record, const fs::path& script, const std::vector<Prefix>& prefixes,
                  const Machine& machine) {
  Trial trial;
  trial.check = script;
  for (const Prefix& prefix : prefixes) trial.prefixes.push_back(prefix.root());
  const std::vector<Gpu>& gpus = machine.driver.gpus;
  const Strings names = split(variable("CUDA_VISIBLE_DEVICES"), ", ");
  Strings usable;
  for (size_t index = 0; index < gpus.size(); ++index) {
    if (torch_can_use(gpus[index], machine))
      usable.push_back(index < names.size() ? names[index] : std::to_string(index));
  }
  if (misfit(record.needs, host_of(machine), "")) usable.clear();
  if (usable.empty() || usable.size() < gpus.size()) trial.gpus = join(usable, ",");
  return trial;
}

bool failed_for_want_of_a_gpu(const Trial& trial, const TrialResult& result, const Record& record) {
  if (trial.gpus != "") return false;
  const bool has_only_gpu_code = !has_item(record.backends, "cpu");
  return search(
             "Found no NVIDIA driver|No CUDA GPUs are available|not compiled with CUDA|no CUDA-capable device|"
             "driver version is insufficient|NVIDIA driver on your system is too old",
             result.output) ||
         (has_only_gpu_code && search("cuda\\.(is_available|device_count)|from the 'CPU' backend", result.output));
}

Problem explain_check(const Trial& trial, const TrialResult& result) {
  const Strings lines = split(result.output, "\n");
  constexpr size_t kShownLines = 12;
  std::string said;
  for (size_t i = lines.size() - std::min(lines.size(), kShownLines + 1); i + 1 < lines.size(); ++i) {
    said += "\n  " + lines[i].substr(0, 500);
  }
  return {fmt::format("its check {} {}{}", trial.check.string(), lines.back(), said),
          "mend the op or its check; the op's results on this machine are not to be trusted"};
}

int print_libtorch_trial(const Strings& libraries) {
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
    const bool on_trial = !is_torchs && &library == &libraries.back();
    const std::string before = sample_of_arithmetic();
    if (dlopen(library.c_str(), on_trial ? RTLD_NOW : RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
      print_note(dlerror());
      _exit(1);
    }
    if (on_trial && sample_of_arithmetic() != before) print_note(kModeChanged);
  }
  _exit(0);
}

}  // namespace opsbuild
