#include "build/compile.hpp"

#include <fmt/format.h>

#include <set>

#include "build/cache_limit.hpp"
#include "build/ninja_run.hpp"
#include "build/objects.hpp"
#include "build/precompiled.hpp"
#include "build/remarks.hpp"
#include "diagnose/compile.hpp"
#include "experiment/failed_step.hpp"
#include "inputs/compile_inputs.hpp"
#include "inputs/link_inputs.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

constexpr const char* kOverlooked = "the launcher's cache may not have noticed the header";

// Launchers and precompiled headers.
enum class Shortcuts { use, pass_over };

// With --threads, nvcc runs a compiler for each architecture at once.
int compilers_at_once(const Strings& argv, const Resources& resources) {
  const std::string words = join(argv, " ");
  const auto threads = search(" (--threads|-t)[ =]?([0-9]{1,4}) ", words);
  if (!threads) return 1;
  const int asked = std::stoi((*threads)[2]);
  const int archs =
      static_cast<int>(std::ranges::count(argv, true, [](const auto& w) { return has_text(w, "code=sm_"); }));
  return std::max(1, std::min(asked == 0 ? resources.cores : asked, archs));
}

// One run of ninja, which compiles and links a batch of candidates in the work folder.
//
// Call `run` once. It makes a step for each link and for each object that the store does not already have, runs them
// all, and notes what each compile has read as soon as it ends. Then every candidate has either its library in the work
// folder and its `inputs`, or a `failure` and a `log`. An object that several ops share is compiled once, and one
// failure stops only the ops that need its output. A second attempt takes a new Compilation.
class Compilation {
 public:
  Compilation(const Plan& plan, const Machine& machine, const CompileOptions& options, Shortcuts shortcuts,
              FileHashes& hashes)
      : plan_(plan),
        machine_(machine),
        options_(options),
        shortcuts_(shortcuts),
        observer_(plan, machine, options.work, hashes, options.start),
        store_(options.build_dir / "objects", hashes),
        remarks_(options.build_dir, hashes),
        precompiled_(options.build_dir / "headers", observer_) {}

  void run(std::vector<Candidate>& candidates) {
    plan_.place_files_in(options_.work);
    for (const Candidate& candidate : candidates) add_steps(*candidate.plan, candidate.is_forced);
    // ninja starts steps in the order given, and the slow ones should not be left for last.
    std::stable_partition(steps_.begin(), steps_.end(), [&](const Step& step) { return slow_.contains(step.output); });
    const int local_jobs = fit_into_memory();
    jobs_ = options_.jobs > 0 ? options_.jobs : local_jobs;
    if (shortcuts_ == Shortcuts::pass_over) jobs_ = std::min(jobs_, local_jobs);
    if (shortcuts_ == Shortcuts::use) add_precompiled_headers();
    ninja_ending_ = run_ninja(machine_.ninja.path, steps_, options_.work,
                              {.jobs = jobs_, .links = std::min(jobs_, local_jobs), .has_launcher = launched_},
                              [&](const Step& step, const StepResult& result) { take_result(step, result); });
    for (Candidate& candidate : candidates) conclude(candidate);
    trim_cache(options_.build_dir, cache_limit_bytes());
  }

 private:
  void add_steps(const OpPlan& op, bool is_forced) {
    Step link{.output = op.library, .inputs = {}, .argv = op.link, .subject = op.op.name, .kind = StepKind::link};
    for (const Compile& compile : op.compiles) {
      link.inputs.push_back(compile.object);
      if (!compiles_.try_emplace(compile.object, &compile, &op).second) continue;
      if (std::optional<StepInputs> inputs =
              is_forced ? std::nullopt : store_.take(compile.object, options_.work, op.movable_folders)) {
        inputs_[compile.object] = std::move(*inputs);
        continue;
      }
      Strings argv = shortcuts_ == Shortcuts::use ? compile.launcher : Strings();
      launched_ |= !argv.empty();
      append(argv, with_whole_depfile(compile.portable, options_.work));
      const std::string name = fs::path(compile.source).filename().string() + (compile.is_joined ? " and others" : "");
      steps_.push_back({compile.object, {}, argv, fmt::format("{} for {}", name, op.op.name)});
      steps_.back().refreshes_cache = is_forced || store_.has_other_surroundings(compile.object);
      steps_.back().hides_folder = op.op.product == Product::objects && compile.launcher.empty();
      if (op.abi != Abi::stable) headers_ = Headers::aten;
      if (op.abi != Abi::stable || is_cuda_source(name)) slow_.insert(compile.object);
    }
    if (!op.device_link.empty()) {
      steps_.push_back(
          {op.device_object, link.inputs, op.device_link, "the GPU code of " + op.op.name, StepKind::link});
      link.inputs.push_back(op.device_object);
    }
    if (!op.link.empty()) steps_.push_back(link);
  }

  // Returns how many steps may run at once. An nvcc that would not fit even alone is given fewer threads.
  int fit_into_memory() {
    Resources memory_alone = machine_.resources;
    memory_alone.cores = 1 << 16;
    const int compilers = default_jobs(memory_alone, headers_);
    int widest = 1;
    for (Step& step : steps_) {
      const int width = compilers_at_once(step.argv, machine_.resources);
      if (width > compilers) step.argv.push_back(fmt::format("--threads={}", compilers));
      widest = std::max(widest, std::min(width, compilers));
    }
    return std::min(
        {compilers / widest, machine_.resources.cores, options_.job_limit > 0 ? options_.job_limit : compilers});
  }

  void add_precompiled_headers() {
    std::vector<const Compile*> compiles;
    for (const Step& step : steps_) {
      if (step.kind == StepKind::compile && slow_.contains(step.output))
        compiles.push_back(compiles_.at(step.output).first);
    }
    const std::vector<Step> headers = precompiled_.prepare(compiles, jobs_);
    for (Step& step : steps_) {
      const HeaderUse* use = precompiled_.use_of(step.output);
      if (use != nullptr) step.argv = use->argv;
      if (use != nullptr && !use->awaited.empty()) step.inputs = {use->awaited};
    }
    steps_.insert(steps_.begin(), headers.begin(), headers.end());
  }

  void take_result(const Step& step, StepResult result) {
    result.output = plan_.links.restore(result.output);
    Strings shown = step.argv;
    for (std::string& word : shown) word = plan_.links.restore(word);
    const std::string transcript = fmt::format("$ {}\n{}", shell_join(shown), result.output);
    if (options_.verbose) print_note(trim(transcript));
    transcripts_[step.output] = transcript + "\n";
    if (result.ok && step.kind == StepKind::header) precompiled_.keep(step);
    if (result.ok && step.kind == StepKind::compile) note_inputs(step.output, result);
    results_[step.output] = result;
  }

  void note_inputs(const std::string& object, StepResult& result) {
    const auto& [compile, op] = compiles_.at(object);
    CompileInputs found = finder_.find(*compile, *op);
    if (!found.overlooked.empty() && shortcuts_ == Shortcuts::use && !compile->launcher.empty()) {
      result = {.ok = false, .output = fmt::format("error: {} {}", kOverlooked, found.overlooked)};
      return;
    }
    remarks_.keep(object, result.output, found.inputs.own);
    store_.keep(object, found.inputs, options_.work, op->movable_folders);
    inputs_[object] = std::move(found.inputs);
  }

  // -z noexecstack is meant for assembly that merely lacks the note. It also overrules code that does run on the stack,
  // which would then crash. Only the linker knows whether such a member of an archive is used, so it links once more.
  void allow_stack_that_code_needs(const OpPlan& op, const Snapshot& files) {
    const auto asks = [](const auto& file) {
      return (file.first.ends_with(".a") || file.first.ends_with(".o")) && is_file(file.first) &&
             asks_for_executable_stack(MappedFile(file.first).bytes());
    };
    if (std::ranges::none_of(files, asks)) return;
    Strings argv = op.link;
    std::erase(argv, "-Wl,-z,noexecstack");
    observer_.output_of(argv);
  }

  void gather_inputs(Candidate& candidate) {
    const OpPlan& op = *candidate.plan;
    StepInputs& inputs = candidate.inputs;
    for (const Compile& compile : op.compiles) {
      if (!inputs_.contains(compile.object)) inputs.own[compile.source] = "unknown";
      if (inputs_.contains(compile.object)) inputs.add(inputs_.at(compile.object));
    }
    inputs.add(find_link_inputs(op, results_.at(op.library).output, observer_));
    allow_stack_that_code_needs(op, inputs.own);
    for (const std::string& file : op.op.extra_inputs) observer_.add_file(file, Owner::op, inputs);
    inputs.drop_repeated_lookups();
  }

  void conclude(Candidate& candidate) {
    const OpPlan& op = *candidate.plan;
    size_t further_errors = 0;
    const auto follow = [&](Stage stage, const std::string& output, const Strings& argv) {
      candidate.log += transcripts_[output];
      const auto result = results_.find(output);
      if (result == results_.end() || result->second.ok) return;
      FailedStep step{stage, argv, result->second.output, options_.work, op.project(), jobs_};
      for (const Compile& compile : op.compiles) step.compiles.push_back(compile.argv);
      FailedWork work = describe_step(step, machine_);
      work.links = plan_.links;
      work.seconds = result->second.seconds;
      // The first error of each further file is told too, unless it is the same one in a shared header.
      constexpr size_t kShownFiles = 10;
      if (candidate.failed_work) {
        const std::string more = work.error;
        work = *candidate.failed_work;
        if (has_text(work.error, first_line(more))) return;
        if (++further_errors < kShownFiles) work.error += "\n  " + more;
        if (further_errors == kShownFiles) work.error += "\n  (more files have failed; the log has them)";
      }
      candidate.fail(work);
    };
    for (const Compile& compile : op.compiles) {
      follow(Stage::compile, compile.object, compile.argv);
      candidate.compiled += results_.count(compile.object);
      candidate.failed_joined |= compile.is_joined && candidate.failure;
    }
    const bool compiled = !candidate.failure;
    candidate.compile_output = remarks_.output_of(op);
    follow(Stage::device_link, op.device_object, op.device_link);
    follow(Stage::link, op.library, op.link);
    if (compiled && candidate.failure && launched_) {  // a launcher may have delivered half an object
      for (const Compile& compile : op.compiles) store_.drop(compile.object);
    }
    if (!candidate.failure && results_.contains(op.library)) gather_inputs(candidate);
    const auto has_object = [&](const Compile& compile) { return inputs_.contains(compile.object); };
    const std::string& last = op.link.empty() ? op.device_object : op.library;
    if (candidate.failure || (last.empty() ? std::ranges::all_of(op.compiles, has_object) : results_.contains(last)))
      return;
    candidate.failure =
        diagnose_output(ninja_ending_, toolchain_facts(machine_, machine_.compiler, machine_.toolkit, options_.work))
            .value_or(
                Guess{{fmt::format("{} did not build it: it {}", machine_.ninja.path.string(), ninja_ending_),
                       "build again; if it recurs, run `pip install --force-reinstall ninja`", Kind::ninja_broken}})
            .problem;
  }

  const Plan& plan_;
  const Machine& machine_;
  const CompileOptions& options_;
  Shortcuts shortcuts_;
  Observer observer_;
  CompileInputFinder finder_{observer_};
  ObjectStore store_;
  Remarks remarks_;
  PrecompiledHeaders precompiled_;

  std::vector<Step> steps_;
  std::set<std::string> slow_;
  Headers headers_ = Headers::stable;
  bool launched_ = false;
  int jobs_ = 1;
  std::string ninja_ending_;
  // By a step's output.
  std::map<std::string, std::pair<const Compile*, const OpPlan*>> compiles_;
  std::map<std::string, StepInputs> inputs_;
  std::map<std::string, StepResult> results_;
  std::map<std::string, std::string> transcripts_;
};

// Compiles some candidates again. `plan_for` returns the plan to use for one, or null to leave it as it is.
template <typename Choice, typename Attempt>
void retry(std::vector<Candidate>& candidates, const Choice& plan_for, const Attempt& second_try) {
  std::vector<Candidate*> places;
  std::vector<Candidate> again;
  for (Candidate& candidate : candidates) {
    const OpPlan* plan = plan_for(candidate);
    if (plan == nullptr) continue;
    places.push_back(&candidate);
    again.push_back({.plan = plan,
                     .passed_before = candidate.passed_before,
                     .is_forced = candidate.is_forced,
                     .compiled = candidate.compiled});
  }
  if (!again.empty()) second_try(again);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = std::move(again[i]);
}

}  // namespace

void compile_candidates(std::vector<Candidate>& candidates, const Plan& plan, const Machine& machine,
                        const CompileOptions& options, FileHashes& hashes) {
  // A cache or a worker that is down must only cost time, so no failure counts until it happens without them too.
  const auto attempt = [&](std::vector<Candidate>& batch) {
    Compilation(plan, machine, options, Shortcuts::use, hashes).run(batch);
    std::vector<std::pair<const Candidate*, std::string>> suspects;
    const auto if_launched = [&](const Candidate& candidate) -> const OpPlan* {
      const auto is_launched = [](const Compile& compile) { return !compile.launcher.empty(); };
      if (!candidate.failure) return nullptr;
      if (search("error: .*(PCH|precompiled header)|internal compiler error", candidate.log) &&
          has_text(candidate.log, " -include header-")) {
        return candidate.plan;
      }
      if (std::ranges::none_of(candidate.plan->compiles, is_launched)) return nullptr;
      suspects.emplace_back(&candidate, candidate.failure->cause);
      return candidate.plan;
    };
    retry(batch, if_launched,
          [&](auto& again) { Compilation(plan, machine, options, Shortcuts::pass_over, hashes).run(again); });
    const auto cleared = std::ranges::find_if(suspects, [](const auto& suspect) { return !suspect.first->failure; });
    if (cleared == suspects.end() || has_text(cleared->second, kOverlooked)) return;
    print_warning({"the launcher failed, so some files were compiled without it: " + first_line(cleared->second),
                   "the ops are whole; to get the speed back, check its cache or its workers"});
  };
  attempt(candidates);
  retry(
      candidates, [](const Candidate& c) { return c.failed_joined ? c.plan->compiled_separately.get() : nullptr; },
      attempt);
}

int default_jobs(const Resources& resources, Headers headers) {
  constexpr uint64_t kMiB = 1 << 20;
  constexpr uint64_t kLoadTestBytes = 700 * kMiB;  // torch is imported while the compilers run
  const uint64_t job_bytes = (headers == Headers::aten ? 2500 : 700) * kMiB;
  const uint64_t room = resources.memory_bytes - std::min(resources.memory_bytes, kLoadTestBytes);
  return static_cast<int>(std::clamp<uint64_t>(room / job_bytes, 1, resources.cores));
}

}  // namespace opsbuild
