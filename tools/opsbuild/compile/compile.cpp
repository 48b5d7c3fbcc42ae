#include "compile/compile.hpp"

#include <fmt/format.h>

#include "compile/experience.hpp"
#include "compile/lean_step.hpp"
#include "compile/memory.hpp"
#include "compile/objects.hpp"
#include "compile/remarks.hpp"
#include "compile/standard.hpp"
#include "compile/watch.hpp"
#include "diagnose/compile.hpp"
#include "inputs/compile_inputs.hpp"
#include "invocation/hidden_flags.hpp"
#include "invocation/paths.hpp"
#include "machine/compiler.hpp"
#include "support/console.hpp"
#include "support/parallel.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// ccache and sccache first look an object up by the files that it read, and so miss a header that is only tested for.
enum class CacheLookup { by_files, in_doubt, by_preprocessed_text };

// A compile that is still to run, as it will be tried next.
struct Pending {
  Compile compile;
  Experience experience;
  bool may_be_launched = true;
  Environment lean = {};  // empty for the full headers
  bool has_failed_lean = false;
  StandardRepairs repairs = {};
  CacheLookup lookup = CacheLookup::by_files;
  std::string launcher_failure = {};
  double expected_s = 0;

  bool is_launched() const { return may_be_launched && !compile.launcher.empty(); }
};

void prepare_for_launcher(const Compile& compile, Environment& environment) {
  // sccache's server outlives the work folder, and keeps the environment that started it.
  environment["TMPDIR"] = is_plain(temporary_root().native()) ? temporary_root() : "/tmp";
  // ccache would go by the compiler's time, which differs between machines that have the same one.
  if (variable("CCACHE_COMPILERCHECK").empty()) environment["CCACHE_COMPILERCHECK"] = "content";
  if (compile.movable.contains(".") && variable("CCACHE_BASEDIR").empty())
    environment["CCACHE_BASEDIR"] = compile.movable.at(".");
}

// ccache turns whole paths into relative ones, which from another build folder would lead to other files.
Strings listing_of(const Compile& compile, const fs::path& work) {
  Strings listing = parse_depfile(try_read_file(work / (compile.object + ".d")).value_or(""));
  if (compile.input.back().starts_with('/') && !listing.empty() && !listing[0].starts_with('/')) {
    for (std::string& file : listing) file = tidied(compile.folder / file);
  }
  return listing;
}

// One call of `make_objects`. It runs ninja in rounds: first all that the store lacks, then what is worth another try.
class ObjectMaker {
 public:
  ObjectMaker(Reuse reuse, Workplace& place)
      : reuse_(reuse),
        place_(place),
        machine_(place.machine),
        store_(place.options.build_dir / "objects", place.observer.hashes(), place.machine),
        remarks_(place.options.build_dir, place.observer.hashes()) {}

  void make(const std::vector<const Compile*>& compiles, const std::vector<Step>& links) {
    if (compiles.empty()) return;
    std::set<std::string> seen;
    for (const Compile* compile : compiles) {
      if (seen.insert(compile->object).second && !take_kept(*compile)) pending_.push_back(first_try(*compile));
    }
    unfinished_ = static_cast<int>(pending_.size());
    const int planned = static_cast<int>(seen.size());
    owner_ = compiles[0]->owner;
    place_.options.on_count(owner_, {.planned = planned, .cached = planned - unfinished_});
    // ninja starts steps in the order given, and the slow ones should not be left for last.
    for (Pending& each : pending_) {
      const bool is_known = each.experience.seconds > 0 || pending_.size() == 1;
      each.expected_s = is_known ? each.experience.seconds : guess_seconds(each.compile, place_.observer);
    }
    std::ranges::stable_sort(pending_, std::greater(), &Pending::expected_s);
    for_each_in_parallel(pending_, machine_.resources.cores, [&](Pending& each) {
      if (!has_standard_to_raise(each.compile, machine_.torch)) return;
      const CompilerTurn turn(room(most_jobs(machine_.resources, place_.options.jobs)), {});
      if (is_refused_by_torch(each.compile, machine_.torch, place_.options.work)) raise(each);
    });
    for (bool is_first = true; !pending_.empty(); is_first = false) {
      const int limit = place_.options.job_limit;
      const int local_jobs = std::min(most_jobs(machine_.resources, 0), limit > 0 ? limit : machine_.resources.cores);
      const int asked = place_.options.jobs > 0 ? place_.options.jobs : local_jobs;
      // -j may count on a launcher's workers.
      const int jobs = runs_alone_                                   ? 1
                       : is_first && reuse_ != Reuse::not_even_tools ? asked
                                                                     : std::min(asked, local_jobs);
      for (const Step& link : links) place_.made.erase(link.output);  // a later round replaces objects
      run_round(jobs, is_first && jobs <= local_jobs ? links : std::vector<Step>());
      std::vector<Pending> again;
      for (Pending& each : pending_) {
        if (prepare_another_try(each, jobs)) again.push_back(std::move(each));
      }
      pending_ = std::move(again);
    }
    place_.options.on_count(owner_, {.planned = -unfinished_, .is_last = true});
  }

 private:
  bool take_kept(const Compile& compile) {
    std::optional<KeptObject> kept =
        reuse_ == Reuse::kept_objects ? store_.take(compile, place_.options.work) : std::nullopt;
    if (!kept || (kept->is_lean && place_.options.headers == Headers::full)) return false;
    place_.made[compile.object] = {
        .ok = true, .inputs = std::move(kept->inputs), .repairs = kept->repairs, .listing = std::move(kept->listing)};
    return true;
  }

  Pending first_try(const Compile& compile) const {
    Pending each{compile, recall_experience(place_.options.build_dir, compile), reuse_ != Reuse::not_even_tools};
    if (place_.options.headers == Headers::lean && reuse_ != Reuse::not_even_tools)
      each.lean = lean_variables(compile, each.experience, machine_.torch, place_.options.work);
    return each;
  }

  void raise(Pending& each) const {
    repair_standard(each.compile, {.is_raised = true}, machine_.torch);
    each.repairs.is_raised = true;
  }

  bool shares_the_machine() const { return !place_.options.turns.empty(); }

  Room room(int jobs) const {
    return {shares_the_machine() ? place_.options.turns : place_.options.work / "turns", jobs,
            memory_for_compilers(machine_.resources)};
  }

  fs::path cost_file(const Compile& compile) const { return place_.options.work / (compile.object + ".cost"); }

  Watch watch_for(const Pending& each, int jobs) const {
    const Compile& compile = each.compile;
    const int compilers = compilers_at_once(compile.command, machine_.resources.cores);
    const uint64_t guess = first_guess_bytes(compile.may_include_aten);
    Watch watch{room(jobs), {each.experience.peak_bytes, "", compilers}, 0, cost_file(compile)};
    if (each.experience.peak_bytes == 0)
      watch.need = {guess, fmt::format("{}-{}", static_cast<int>(compile.language), compile.may_include_aten),
                    compilers};
    if (each.is_launched() && place_.options.jobs > 0) watch.need.bytes = 0;  // -j may count on its workers
    // A compile in a launcher's server cannot be measured or stopped, so it counts for a third more.
    if (each.is_launched() && place_.options.jobs == 0) watch.least_bytes = guess / 3 * 4;
    if (runs_alone_) watch.need = {watch.room.memory_bytes + 1, "", compilers};
    return watch;
  }

  Step step_for(Pending& each, int jobs) {
    const Compile& compile = each.compile;
    const std::string object = place_.observer.output_path(compile.object, compile.folder);
    Strings argv = each.is_launched() ? compile.launcher : Strings();
    append(argv,
           without_anywhere(compile.command, Role::depfile, place_.observer.folder_or_work(compile.folder)).words());
    // It changes nothing, but a compiler cache then tells a lean object from a full one.
    if (!each.lean.empty() && goes_through_a_cache(each)) argv.emplace_back("-UOPSBUILD_LEAN_HEADERS");
    append(argv, compile.input);
    append(argv, {"-o", object, "-MD", "-MF", object + ".d"});

    const std::string name =
        fs::path(compile.source).filename().string() + (compile.joined.empty() ? "" : " and others");
    Step step{compile.object,
              {},
              compiler_command(argv, place_.options.work, compile.folder),
              name + " for " + compile.owner};
    step.lead = watch_words(watch_for(each, jobs));
    Environment& environment = step.command.environment;
    environment.insert(each.lean.begin(), each.lean.end());
    if (each.is_launched()) prepare_for_launcher(compile, environment);
    if (reuse_ != Reuse::kept_objects || store_.has_other_surroundings(compile))
      environment["CCACHE_RECACHE"] = environment["SCCACHE_RECACHE"] = "1";
    if (each.lookup != CacheLookup::by_files) {
      each.lookup = CacheLookup::by_preprocessed_text;
      environment["CCACHE_NODIRECT"] = "1";
      environment["SCCACHE_DIRECT"] = "false";
    }
    return step;
  }

  bool goes_through_a_cache(const Pending& each) const {
    const std::string launcher = each.is_launched() ? join(each.compile.launcher, " ") : "";
    return has_text(launcher + resolved(machine_.compiler.path).filename().native(), "ccache");
  }

  void run_round(int jobs, const std::vector<Step>& links) {
    std::map<std::string, Pending*> by_object;
    std::vector<Step> steps;
    for (Pending& each : pending_) {
      by_object[each.compile.object] = &each;
      steps.push_back(step_for(each, jobs));
    }
    append(steps, links);
    place_.progress.later -= links.size();
    place_.run(steps, jobs, [&](const Step& step, Made& made) {
      if (step.kind == StepKind::compile) take_result(*by_object.at(step.output), made);
    });
  }

  void learn_from(Pending& each) {
    const Cost cost = read_cost(cost_file(each.compile)).value_or(Cost());
    if (cost.lowered_threads > 0)
      place_.notes.insert(
          fmt::format("nvcc's --threads is lowered to {}, as the memory holds no more", cost.lowered_threads));
    Experience& known = each.experience;
    // A launcher's cache may have spared it the work.
    known.peak_bytes = std::max(cost.peak_bytes, each.is_launched() ? known.peak_bytes : 0);
    known.seconds = std::max(cost.seconds, each.is_launched() ? known.seconds : 0);
    if (is_file(wrong_guess_file(each.compile, place_.options.work))) known.needs_all_bodies = OPSBUILD_VERSION;
    if (each.has_failed_lean) {
      known.needs_full_headers = OPSBUILD_VERSION;
      place_.notes.insert(fmt::format("{} did not compile with lean headers, so it gets torch's full ones",
                                      fs::path(each.compile.source).filename().string()));
    }
    keep_experience(place_.options.build_dir, each.compile, known);
  }

  void take_result(Pending& each, Made& made) {
    made.repairs = each.repairs;
    if (!made.ok) return;
    CompileInputs found = finder_.find(each.compile);
    const bool tests_for_headers = !found.inputs.unknown_input.empty() || found.has_overlooked_a_header ||
                                   std::ranges::any_of(found.inputs.lookups.own, &Lookup::is_optional);
    if (tests_for_headers && each.lookup == CacheLookup::by_files && goes_through_a_cache(each))
      each.lookup = CacheLookup::in_doubt;
    const bool trusts_launcher = each.lookup == CacheLookup::by_preprocessed_text || !found.has_overlooked_a_header;
    made.ok = each.lookup != CacheLookup::in_doubt && (trusts_launcher || !each.is_launched());
    if (!made.ok) return made.output.clear();
    if (!each.launcher_failure.empty() && !std::exchange(has_warned_, true)) warn_of_launcher(each.launcher_failure);
    learn_from(each);
    remarks_.keep(each.compile.object, made.output, found.inputs.own);
    if (each.compile.keeps_listing) made.listing = listing_of(each.compile, place_.options.work);
    if (found.inputs.may_be_kept())
      store_.keep(each.compile, {"", found.inputs, each.repairs, made.listing, !each.lean.empty()},
                  place_.options.work);
    made.inputs = std::move(found.inputs);
    --unfinished_;
    place_.options.on_count(owner_, {.compiled = 1});
  }

  bool prepare_another_try(Pending& each, int jobs) {
    const auto made = place_.made.find(each.compile.object);
    if (made == place_.made.end() || made->second.ok) return false;
    if (each.lookup == CacheLookup::in_doubt) return true;
    const std::string& output = made->second.output;
    if (!each.repairs.hides_lerp && has_lerp_to_hide(each.compile, output)) {
      repair_standard(each.compile, {.hides_lerp = true}, machine_.torch);
      return each.repairs.hides_lerp = true;
    }
    const Facts facts = toolchain_facts(machine_, machine_.compiler, machine_.toolkit, place_.options.work);
    const Kind kind = diagnose_output(output, facts).value_or(Guess()).finding.kind;
    if (!each.lean.empty() && kind != Kind::out_of_memory) {
      each.lean.clear();
      each.has_failed_lean = kind != Kind::disk_full;
      return true;
    }
    // A cache or a worker that is down must only cost time.
    if (each.is_launched()) {
      each.launcher_failure = output;
      each.may_be_launched = each.has_failed_lean = false;
      return true;
    }
    if (kind == Kind::out_of_memory && (shares_the_machine() ? !runs_alone_ : jobs > 1 && pending_.size() > 1)) {
      if (shares_the_machine())
        place_.notes.insert("memory ran out, so a file was compiled again with no other beside it");
      if (!std::exchange(runs_alone_, true) && !shares_the_machine())
        print_note("note: memory ran out, so the remaining files are compiled one at a time");
      return true;
    }
    if (kind == Kind::out_of_memory || kind == Kind::disk_full || !has_standard_to_raise(each.compile, machine_.torch))
      return false;
    each.launcher_failure.clear();
    raise(each);
    return try_lean_again(each);
  }

  // The full headers have failed too, so the lean ones were not the cause.
  bool try_lean_again(Pending& each) const {
    if (std::exchange(each.has_failed_lean, false)) each.lean = first_try(each.compile).lean;
    return true;
  }

  Reuse reuse_;
  Workplace& place_;
  const Machine& machine_;
  ObjectStore store_;
  Remarks remarks_;
  CompileInputFinder finder_{place_.observer};
  std::vector<Pending> pending_;
  std::string owner_;
  int unfinished_ = 0;
  bool runs_alone_ = false;
  bool has_warned_ = false;
};

}  // namespace

void make_objects(const std::vector<const Compile*>& compiles, Reuse reuse, Workplace& place,
                  const std::vector<Step>& links) {
  ObjectMaker(reuse, place).make(compiles, links);
}

void warn_of_launcher(const std::string& output) {
  print_warning({"the launcher failed, so some files were compiled without it: " + without_values(first_error(output)),
                 "the ops are whole; to get the speed back, check its cache or its workers"});
}

}  // namespace opsbuild
