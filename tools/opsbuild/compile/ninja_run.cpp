#include "compile/ninja_run.hpp"

#include <fmt/format.h>

#include <fstream>
#include <set>
#include <utility>

#include "diagnose/compile.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// ELF, or Clang's bitcode for LTO. The linker takes anything else for a script, and an empty one passes.
bool is_compiled_code(const fs::path& file) {
  std::string start(4, ' ');
  std::ifstream(file, std::ios::binary).read(start.data(), 4);
  return start == "\177ELF" || start == "BC\xC0\xDE";
}

// ninja names a step before it says that the step failed, so this goes by what the step left.
std::string progress_text(const Step& step, const fs::path& folder) {
  const std::string verb = step.kind == StepKind::link ? "link" : "compile";
  if (!is_compiled_code(folder / step.output)) return fmt::format("could not {} {}", verb, step.subject);
  return fmt::format("{}{} {}", verb, verb.ends_with('e') ? "d" : "ed", step.subject);
}

// Into a pipe, ninja does not say when a step starts, so each step first makes a file. Empty before that.
std::optional<double> seconds_since_start(const Step& step, const fs::path& folder) {
  std::error_code not_started;
  const fs::file_time_type start = fs::last_write_time(folder / (step.output + ".started"), not_started);
  if (not_started) return std::nullopt;
  return std::max(0.0, std::chrono::duration<double>(fs::file_time_type::clock::now() - start).count());
}

// On a terminal, keeps a line up to date that has a clock and the running steps.
class RunningSteps {
 public:
  RunningSteps(const std::vector<Step>& steps, const fs::path& folder, const Progress& progress)
      : folder_(folder), progress_(progress), total_(progress.finished + steps.size() + progress.later) {
    for (const Step& step : steps) unfinished_.insert(&step);
  }

  void finish(const Step& step) { unfinished_.erase(&step); }

  size_t total() const { return total_; }

  void tick() {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - progress_.start;
    if (!is_terminal(stderr) || elapsed.count() < next_s_) return;
    next_s_ = elapsed.count() + 0.2;
    Strings running;
    for (const Step* step : unfinished_) {
      const std::optional<double> seconds = seconds_since_start(*step, folder_);
      if (!seconds) continue;
      const std::string name = step->subject.substr(0, step->subject.rfind(" for "));
      running.push_back(fmt::format("{}{} ({:.0f} s)", step->kind == StepKind::link ? "linking " : "", name, *seconds));
    }
    const int whole_s = static_cast<int>(elapsed.count());
    show_status(fmt::format("[{}/{}] {}:{:02} {}", progress_.finished, total_, whole_s / 60, whole_s % 60,
                            join(running, ", ")));
  }

 private:
  const fs::path& folder_;
  const Progress& progress_;
  size_t total_;
  std::set<const Step*> unfinished_;
  double next_s_ = 0;
};

}  // namespace

std::string ninja_file(const std::vector<Step>& steps, const fs::path& folder) {
  // ninja does not say how a command ended, and a compiler that is killed prints nothing. Nor does it mark where a
  // step's output ends, so one that has succeeded prints the mark of the status lines, with no number.
  std::string text =
      "rule run\n  command = true > $out.started; $argv || { echo \"the command exited with status $$?\"; exit 1; }; "
      "echo \"$$NINJA_STATUS\"\n  description = $step\n";
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    std::string command;
    for (const auto& [name, value] : step.command.environment)
      command += name + "=" + shell_quote(value.value_or("")) + " ";
    if (!step.lead.empty()) command += shell_join(step.lead) + " ";
    command += shell_join(step.command.argv);
    if (step.command.folder != folder)
      command = fmt::format("(cd -P {} && {})", shell_quote(step.command.folder.native()), command);
    text += fmt::format("\nbuild {}: run {}\n  argv = {}\n  step = {}\n", step.output, join(step.inputs, " "),
                        ninja_escape(command), index);
  }
  return text;
}

std::string run_ninja(const fs::path& ninja, const std::vector<Step>& steps, const fs::path& folder, int jobs,
                      Progress& progress, const std::function<void(const Step&, const StepResult&)>& on_result) {
  write_file(folder / "build.ninja", ninja_file(steps, folder));
  Command command{{ninja, "-k", "0", "-j", std::to_string(jobs)}, folder, {{"LC_ALL", "C"}}, 0};
  // Into a pipe, ninja prints one status line when a step ends, and after it all that the step printed.
  const std::string mark = unique_name() + " ";
  command.environment["NINJA_STATUS"] = mark;
  // Colour would hide the "FAILED: " that is looked for below.
  command.environment.insert({{"CLICOLOR_FORCE", "0"}, {"FORCE_COLOR", "0"}, {"NO_COLOR", "1"}});

  const Step* current = nullptr;
  double current_s = 0;
  RunningSteps running(steps, folder, progress);
  Strings lines;
  std::string own_words;
  // A step's output is kept up to this size. After that many warnings, as much again is kept from the next error on.
  constexpr size_t kStepOutputLimitBytes = 8 << 20;
  size_t kept_bytes = 0;
  bool has_late_error = false;
  const auto end_step = [&] {
    if (current == nullptr) return;
    const bool failed = !lines.empty() && lines[0].starts_with("FAILED: ");
    if (failed) lines.erase(lines.begin(), lines.begin() + (lines.size() > 1 ? 2 : 1));  // that, and the command
    StepResult result{!failed && is_compiled_code(folder / current->output), join(lines, "\n"), current_s};
    if (!failed && !result.ok) result.output += "\nerror: the command reported success but wrote nothing";
    on_result(*std::exchange(current, nullptr), result);
  };
  if (progress.finished == 0)
    print_progress(fmt::format("[0/{}] starting, with {} job{}", running.total(), jobs, jobs == 1 ? "" : "s"));
  const auto take_line = [&](const std::string& line) {
    if (const size_t at = line.find(mark); at != std::string::npos) {
      if (at > 0) lines.push_back(line.substr(0, at));  // the last step's output had no final line break
      end_step();
      if (line.ends_with(mark)) return;
      current = &steps.at(std::stoul(line.substr(at + mark.size())));
      current_s = seconds_since_start(*current, folder).value_or(0);
      running.finish(*current);
      ++progress.finished;
      lines.clear();
      kept_bytes = 0;
      has_late_error = false;
      if (!is_terminal(stderr))
        print_progress(fmt::format("[{}/{}] {}", progress.finished, running.total(), progress_text(*current, folder)));
    } else if (line.starts_with("ninja: ") || current == nullptr) {
      own_words = line;
    } else if ((kept_bytes += line.size() + 1) <= kStepOutputLimitBytes || line.starts_with("the command exited ")) {
      lines.push_back(line);
    } else if (!has_late_error && states_error(line)) {
      append(lines, {"(some output is left out here)", line});
      has_late_error = true;
      kept_bytes = 0;
    }
  };
  const Outcome outcome = Process(command).wait(take_line, [&] { running.tick(); });
  // A ninja that was killed may have printed the last step's status but not its failure.
  if (outcome.signal == 0) end_step();
  return outcome.ending() + (own_words.empty() ? "" : ": " + own_words);
}

}  // namespace opsbuild
