#include "compile/workplace.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {

void Workplace::run(const std::vector<Step>& steps, int jobs,
                    const std::function<void(const Step&, Made&)>& on_result) {
  if (steps.empty()) return;
  for (const Step& step : steps) {
    made.erase(step.output);
    fs::remove(options.work / step.output);
  }
  const auto take = [&](const Step& step, const StepResult& result) {
    Strings shown = step.command.argv;
    for (std::string& word : shown) word = links.restore(word);
    const std::string output = links.restore(result.output);
    const std::string transcript = fmt::format("$ {}\n{}", shell_join(shown), output);
    if (options.verbose) print_note(trim(transcript));
    made[step.output] = {result.ok, true, output, transcript + "\n", result.seconds, jobs};
    if (on_result) on_result(step, made[step.output]);
  };
  ninja_ending_ = run_ninja(machine.ninja.path, steps, options.work, jobs, progress, take);
}

Problem Workplace::why_unfinished() const {
  const auto known =
      diagnose_output(ninja_ending_, toolchain_facts(machine, machine.compiler, machine.toolkit, options.work));
  if (known) return known->finding.told(DefinedBy::package);
  return {fmt::format("{} did not build it: it {}", machine.ninja.path.string(), ninja_ending_),
          "build again; if it recurs, run `pip install --force-reinstall ninja`", Kind::ninja_broken};
}

}  // namespace opsbuild
