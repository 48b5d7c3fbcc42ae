#include "build/compile.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <chrono>
#include <set>

#include "build/ninja_run.hpp"
#include "build/objects.hpp"
#include "diagnose/compile.hpp"
#include "support/console.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

using Clock = std::chrono::system_clock;

void place_plan_files(const Plan& plan, const fs::path& folder) {
  plan.links.create_in(folder);
  for (const auto& [name, content] : plan.files) replace_file(folder / name, content);
}

// By the time of the last change of status, which, unlike the modification time, nothing can set back.
bool changed_since(const std::string& file, Clock::time_point start) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return true;
  const int64_t changed_ns = status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
  const auto ns = [](Clock::time_point time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); };
  return changed_ns >= ns(start) && changed_ns <= ns(Clock::now());
}

// The last -std= wins. Returns it, if it is older than the one that torch's headers are written in.
std::string older_standard(const Strings& argv, const Torch& torch) {
  std::string last;
  for (const std::string& flag : argv) last = flag.starts_with("-std=") || flag.starts_with("--std=") ? flag : last;
  const std::string year = search("\\+\\+([0-9][0-9xyz])$", last).value_or(Strings(2))[1];
  const bool is_older = has_item(Strings{"98", "03", "0x", "11", "1y", "14"}, year) ||
                        (torch.standard() > 17 && (year == "17" || year == "1z"));
  return is_older ? last : "";
}

enum class Launchers { use, pass_over };

class Compilation {
 public:
  Compilation(const Plan& plan, const Machine& machine, const CompileOptions& options, Launchers launchers,
              FileHashes& hashes)
      : plan_(plan),
        machine_(machine),
        options_(options),
        launchers_(launchers),
        hashes_(hashes),
        store_(options.build_dir / "objects", hashes) {}

  void run(std::vector<Candidate>& candidates) {
    place_plan_files(plan_, options_.work);
    for (const Candidate& candidate : candidates) add_steps(*candidate.plan);
    // ninja starts steps in the order given, and the slow ones should not be left for last.
    std::stable_partition(steps_.begin(), steps_.end(), [&](const Step& step) { return slow_.contains(step.output); });
    const int local_jobs = default_jobs(machine_.resources, uses_aten_);
    jobs_ = options_.jobs > 0 ? options_.jobs : local_jobs;
    if (launchers_ == Launchers::pass_over) jobs_ = std::min(jobs_, local_jobs);
    ninja_ending_ = run_ninja(machine_.ninja, steps_, options_.work, {jobs_, std::min(jobs_, local_jobs), launched_},
                              [&](const Step& step, const StepResult& result) { take_result(step, result); });
    for (Candidate& candidate : candidates) conclude(candidate);
    store_.evict();
  }

 private:
  void add_steps(const OpPlan& op) {
    Step link{op.library, {}, op.link, op.op.name, true};
    for (const Compile& compile : op.compiles) {
      link.inputs.push_back(compile.object);
      if (!sources_.emplace(compile.object, compile.source).second) continue;
      if (std::optional<Snapshot> inputs = store_.take(compile.object, options_.work)) {
        inputs_[compile.object] = std::move(*inputs);
        continue;
      }
      Strings argv = launchers_ == Launchers::use ? compile.launcher : Strings();
      launched_ |= !argv.empty();
      append(argv, compile.portable);
      const std::string name = fs::path(compile.source).filename().string() + (compile.is_joined ? " and others" : "");
      steps_.push_back({compile.object, {}, argv, fmt::format("{} for {}", name, op.op.name)});
      uses_aten_ |= op.abi != Abi::stable;
      if (op.abi != Abi::stable || is_cuda_source(name)) slow_.insert(compile.object);
    }
    steps_.push_back(link);
  }

  // A file that was saved while the compiler ran may have been read before or after. It gets a hash that matches
  // nothing, so the op shows as stale and the next build compiles it again.
  void add_input(const std::string& file, Snapshot& inputs) {
    // Links stay in the path where they can, since one may be pointed elsewhere later.
    const fs::path tidy = fs::path(file).lexically_normal();
    const std::string path = !has_text(file, "/../") || resolved(tidy) == resolved(file) ? tidy : resolved(file);
    const std::string& hash = hashes_.of(path);
    inputs[path] = hash.empty() || changed_since(path, start_) ? "changed during the build" : hash;
  }

  void take_result(const Step& step, StepResult result) {
    result.output = plan_.links.restore(result.output);
    Strings shown = step.argv;
    for (std::string& word : shown) word = plan_.links.restore(word);
    const std::string transcript = fmt::format("$ {}\n{}", shell_join(shown), result.output);
    if (options_.verbose) print_note(trim(transcript));
    transcripts_[step.output] = transcript + "\n";
    results_[step.output] = result;
    if (!result.ok || step.is_link) return;
    const std::optional<std::string> depfile = try_read_file(options_.work / (step.output + ".d"));
    Snapshot& inputs = inputs_[step.output];
    add_input(sources_.at(step.output), inputs);
    for (const std::string& file : parse_depfile(depfile.value_or(""))) {
      if (const std::string path = plan_.links.restore(file); path.starts_with('/')) add_input(path, inputs);
    }
    for (const std::string& argument : step.argv) {
      if (argument.starts_with("@/")) add_input(argument.substr(1), inputs);
    }
    if (!depfile) inputs["the headers of " + step.output] = "unknown";
    store_.keep(step.output, inputs, options_.work);
  }

  Problem explain(const OpPlan& op, const Strings& argv, const std::string& output) const {
    Facts facts = machine_facts(machine_, machine_.compiler, options_.work);
    facts["fewer_jobs"] = std::to_string(std::max(1, jobs_ / 2));
    if (op.archs.empty()) {
      facts["cuda_headers_place"] = "the op is built without CUDA, so its include path";
      facts["cuda_headers_fix"] =
          "list the files that need CUDA in the op's [cuda] table, or its .cu files in `sources`";
      facts["without_cuda"] = facts["cuda_headers_fix"] + "; if the toolkit then lacks the header, ";
    }
    const std::optional<Problem> known = diagnose_output(output, facts);
    const std::string error = first_error_in_context(output);
    const std::string pinned = older_standard(argv, machine_.torch);
    const auto in_torch = [&](const fs::path& folder) { return has_text(first_error(output), folder.string()); };
    const bool standard_at_fault =
        known ? known->kind == "cxx-std-pinned" : std::ranges::any_of(machine_.torch.include_dirs, in_torch);
    if (!pinned.empty() && standard_at_fault) {
      const std::string where = has_item(machine_.compiler.cxx_flags, pinned) ? "CXXFLAGS" : op.op.manifest.string();
      return {fmt::format("{} in {} is older than the C++{} that torch {} needs\n  {}", pinned, where,
                          machine_.torch.standard(), machine_.torch.version, error),
              fmt::format("remove {}; opsbuild passes torch's own standard", pinned)};
    }
    if (!known && op.op.harvested) {
      return {error, fmt::format("DeepSpeed {}'s own source does not compile with this torch or compiler: change the "
                                 "version of one of them, or name only the ops that you use",
                                 op.op.version)};
    }
    if (!known) return {error, "mend that error, and build again"};
    return {known->cause + "\n  " + error, known->fix};
  }

  void conclude(Candidate& candidate) {
    const OpPlan& op = *candidate.plan;
    const auto follow = [&](const std::string& output, const Strings& argv) {
      candidate.log += transcripts_[output];
      const auto result = results_.find(output);
      if (!candidate.failure && result != results_.end() && !result->second.ok) {
        candidate.failure = explain(op, argv, result->second.output);
      }
    };
    for (const Compile& compile : op.compiles) {
      follow(compile.object, compile.argv);
      candidate.failed_joined |= compile.is_joined && candidate.failure;
      if (inputs_[compile.object].empty()) candidate.inputs[compile.source] = "unknown";
      candidate.inputs.insert(inputs_[compile.object].begin(), inputs_[compile.object].end());
    }
    const bool compiled = !candidate.failure;
    follow(op.library, op.link);
    if (compiled && candidate.failure && launched_) {  // a launcher may have delivered half an object
      for (const Compile& compile : op.compiles) store_.drop(compile.object);
    }
    Strings other_inputs = op.link_inputs;
    if (op.op.harvested) append(other_inputs, op.op.harvested->builder_files);
    for (const std::string& file : other_inputs) {
      if (is_file(file)) add_input(file, candidate.inputs);
    }
    if (candidate.failure || results_.contains(op.library)) return;
    candidate.failure =
        diagnose_output(ninja_ending_, machine_facts(machine_, machine_.compiler, options_.work))
            .value_or(Problem{fmt::format("{} did not build it: it {}", machine_.ninja.string(), ninja_ending_),
                              "build again; if it recurs, run `pip install --force-reinstall ninja`"});
  }

  const Plan& plan_;
  const Machine& machine_;
  const CompileOptions& options_;
  Launchers launchers_;
  FileHashes& hashes_;
  ObjectStore store_;
  Clock::time_point start_ = Clock::now();

  std::vector<Step> steps_;
  std::set<std::string> slow_;
  bool uses_aten_ = false;
  bool launched_ = false;
  int jobs_ = 1;
  std::string ninja_ending_;
  // By a step's output.
  std::map<std::string, std::string> sources_;
  std::map<std::string, Snapshot> inputs_;
  std::map<std::string, StepResult> results_;
  std::map<std::string, std::string> transcripts_;
};

// Gives the chosen candidates a new start in `second_try`, whose results replace theirs.
template <typename Choice, typename Attempt>
void retry(std::vector<Candidate>& candidates, const Choice& plan_for, const Attempt& second_try) {
  std::vector<Candidate*> places;
  std::vector<Candidate> again;
  for (Candidate& candidate : candidates) {
    const OpPlan* plan = plan_for(candidate);
    if (plan == nullptr) continue;
    places.push_back(&candidate);
    again.push_back({plan});
  }
  if (!again.empty()) second_try(again);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = std::move(again[i]);
}

}  // namespace

void compile_candidates(std::vector<Candidate>& candidates, const Plan& plan, const Machine& machine,
                        const CompileOptions& options, FileHashes& hashes) {
  // A cache or a worker that is down must only cost time, so no failure counts until it happens without them too.
  const auto attempt = [&](std::vector<Candidate>& batch) {
    Compilation(plan, machine, options, Launchers::use, hashes).run(batch);
    std::vector<std::pair<const Candidate*, std::string>> suspects;
    const auto if_launched = [&](const Candidate& candidate) -> const OpPlan* {
      const auto is_launched = [](const Compile& compile) { return !compile.launcher.empty(); };
      if (!candidate.failure || std::ranges::none_of(candidate.plan->compiles, is_launched)) return nullptr;
      suspects.emplace_back(&candidate, candidate.failure->cause);
      return candidate.plan;
    };
    retry(batch, if_launched,
          [&](auto& again) { Compilation(plan, machine, options, Launchers::pass_over, hashes).run(again); });
    const auto cleared = std::ranges::find_if(suspects, [](const auto& suspect) { return !suspect.first->failure; });
    if (cleared == suspects.end()) return;
    print_warning({"the launcher failed, so some files were compiled without it: " + first_line(cleared->second),
                   "the ops are whole; to get the speed back, check its cache or its workers"});
  };
  attempt(candidates);
  retry(
      candidates, [](const Candidate& c) { return c.failed_joined ? c.plan->apart.get() : nullptr; }, attempt);
}

int default_jobs(const Resources& resources, bool uses_aten) {
  constexpr uint64_t kMiB = 1 << 20;
  constexpr uint64_t kLoadTestBytes = 700 * kMiB;  // torch is imported while the compilers run
  const uint64_t job_bytes = (uses_aten ? 2500 : 700) * kMiB;
  const uint64_t room = resources.memory_bytes - std::min(resources.memory_bytes, kLoadTestBytes);
  return static_cast<int>(std::clamp<uint64_t>(room / job_bytes, 1, resources.cores));
}

void write_compile_commands(const Plan& plan, const fs::path& build_dir) {
  place_plan_files(plan, build_dir);
  Json entries = Json::array();
  std::set<std::string> listed;
  for (const OpPlan& op : plan.ops) {
    for (const Compile& compile : (op.apart ? *op.apart : op).compiles) {
      if (!listed.insert(compile.object).second) continue;
      entries.push_back({{"directory", build_dir.string()},
                         {"file", compile.source},
                         {"arguments", compile.argv},
                         {"output", compile.object}});
    }
  }
  replace_file(build_dir / "compile_commands.json", to_text(entries));
}

}  // namespace opsbuild
