#include "build/trials.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>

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

}  // namespace

Trials::Trials(const Machine& machine, const fs::path& scratch)
    : machine_(machine), jobs_file_(scratch / ("trials-" + unique_name())) {
  if (machine.python.executable.empty()) return;
  Command command{{machine.python.executable, own_file("python/opsbuild/_probes/trials.py"), jobs_file_,
                   std::to_string(trial_timeout_s()), std::to_string(machine.resources.cores)}};
  command.timeout_s = 0;  // it keeps the limits itself: one for importing torch, and one for each trial
  python_.emplace(command);
}

std::vector<TrialResult> Trials::run(const std::vector<Trial>& trials) {
  if (trials.empty()) return {};
  return python_ ? run_in_python(trials) : run_in_libtorch(trials);
}

std::vector<TrialResult> Trials::run_in_python(const std::vector<Trial>& trials) {
  // NUL-separated fields, because a path need not be UTF-8.
  Strings fields;
  for (const Trial& trial : trials)
    append(fields, {trial.library, trial.module, trial.check, trial.prefix, join(trial.preloads, "\n")});
  write_file(jobs_file_, join(fields, std::string_view("\0", 1)));
  Outcome outcome = python_->wait();
  if (outcome.signal == SIGALRM) outcome.timed_out_after_s = trial_timeout_s();
  const Json report = read_as<Json>(jobs_file_.string() + ".results").value_or(Json());
  if (!report.is_object()) throw torch_does_not_load(machine_, outcome);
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
                       found.value("gpus", Strings())});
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
    command.argv.push_back(trial.library);
    const Outcome outcome = opsbuild::run(command);
    const std::optional<Json> report = find_result(outcome.output);
    if (!report) throw torch_does_not_load(machine_, outcome);
    loaded_ = loaded_files(*report);
    const size_t after_report = outcome.output.find('\n', outcome.output.rfind(kResultMark));
    results.push_back({outcome.ok(), trim(outcome.output.substr(after_report) + "\n" + outcome.ending()), {}, {}, {}});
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
  for (const std::string& library : libraries) {
    const bool on_trial = &library == &libraries.back();
    if (on_trial) {
      Strings loaded;
      const auto add = [](dl_phdr_info* info, size_t, void* list) {
        static_cast<Strings*>(list)->emplace_back(info->dlpi_name);
        return 0;
      };
      dl_iterate_phdr(add, &loaded);
      print_data(result_line({{"loaded", loaded}}));
    }
    if (dlopen(library.c_str(), on_trial ? RTLD_NOW : RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
      print_note(dlerror());
      _exit(1);
    }
  }
  _exit(0);
}

}  // namespace opsbuild
