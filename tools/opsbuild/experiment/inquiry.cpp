#include "experiment/inquiry.hpp"

#include <fmt/format.h>

#include <span>

#include "diagnose/compile.hpp"
#include "experiment/lab.hpp"
#include "experiment/suspects.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

double time_limit_s(const FailedWork& work) {
  return std::max(60.0, 3 * work.seconds);
}

// The change by which the fix that the error's wording suggests can be tried, if there is one.
Leads leads_from_guess(const Clue& clue) {
  const auto& [finding, trust, rewrite] = clue.guess;
  const std::optional<Place> place = clue.own_place();
  Change change;
  if (finding.fix.action == Action::add_cxx_flags || finding.fix.action == Action::add_nvcc_flags) {
    change = adding(clue.tool(), finding.fix.values);
  } else if (!rewrite.old_text.empty() && place) {
    change = {[edit = Edit{place->file, rewrite.old_text, rewrite.new_text}, header = rewrite.header,
               tool = clue.tool()](Attempt& attempt) {
                attempt.edits.push_back(edit);
                if (!header.empty()) add_flags(attempt, tool, {"-include", header});
              },
              finding.fix};
  } else {
    return {};
  }
  change.cause = finding.cause;
  change.kind = finding.kind;
  return {{change}};
}

// The search for the cure of one failure. Call `conclude` once.
class Inquiry {
 public:
  Inquiry(const FailedWork& work, const Machine& machine, Runner& runner, Deadline deadline)
      : work_(work),
        machine_(machine),
        lab_(work, runner, deadline),
        first_{work, machine, attempt_at(work), work.output, work.guess, work.library, deadline, runner},
        guess_(work.guess) {}

  Problem conclude() {
    follow_leads();
    const bool is_settled = !cure_.empty() && !cure_.back().is_workaround;
    if (!is_settled) question_suspects();
    if (!cure_.empty() && lab_.run(first_.attempt, "the step as it was").passed) {
      return {work_.error + "\n  the step has passed when it was repeated with no change", "build again", Kind::other,
              true};
    }
    if (!cure_.empty() && any_new_link_loads()) cure_.clear();
    return !cure_.empty() ? cured() : !progress_.empty() ? partly_cured() : not_cured();
  }

 private:
  std::string words_of(const Fix& fix) const { return worded(fix, work_.defined_by()); }

  Trial run_with(const Clue& clue, std::span<const Change> changes) {
    Attempt attempt = clue.attempt;
    for (const Change& change : changes) change.apply(attempt);
    return lab_.run(attempt, changes.size() == 1 ? words_of(changes[0].fix)
                                                 : fmt::format("without {} flags and variables", changes.size()));
  }

  // The library of an experiment is not edited after its link, as that of a build is. If that alone lets it load, no
  // cure can be believed.
  bool any_new_link_loads() {
    if (work_.stage != Stage::load || work_.link.empty()) return false;
    Attempt attempt = first_.attempt;
    attempt.links_again = true;
    return lab_.run(attempt, "the link as it was").passed;
  }

  bool is_same_error(const Clue& clue, const Trial& trial) const {
    return !trial.passed && !trial.is_cut_short && trial.stage == work_.stage &&
           error_signature(trial.stage, trial.output) == error_signature(work_.stage, clue.output);
  }

  // Whether the new error lay behind the old one, and is not the change's own doing.
  bool gets_past(const Clue& clue, const Trial& trial) const {
    if (trial.is_cut_short) {  // A compile that lasts has got further. A link may only be waiting for an added source.
      return work_.stage == Stage::compile && trial.seconds > 2 * work_.seconds + 1 &&
             !states_error(first_error(trial.output));
    }
    if (trial.stage != work_.stage || is_same_error(clue, trial)) return false;
    if (work_.stage != Stage::compile || search("No such file|file not found|fatal *:", clue.error())) return true;
    const std::string next = error_signature(trial.stage, trial.output);
    return std::ranges::any_of(split(work_.output, "\n"), [&](const std::string& line) {
      return states_error(line) && error_signature(trim(line)) == next;
    });
  }

  // Returns the change that gets past the clue's error, with its result, unless one cures it or none helps.
  std::optional<std::pair<Change, Trial>> try_leads(const Clue& clue) {
    std::optional<std::pair<Change, Trial>> step;
    bool has_finding = false;
    for (const auto find : {leads_from_guess, leads_from_notes, leads_for_header, leads_for_targets,
                            leads_for_undeclared, leads_for_library, leads_for_source, leads_for_symbol}) {
      if (first_.deadline.has_passed() || clue.guess.trust == Trust::all) break;
      const Leads leads = find(clue);
      bool all_in_vain = !leads.changes.empty();
      for (const Change& change : leads.changes) {
        if (!cure_.empty() && change.is_workaround) continue;
        const Trial trial = run_with(clue, {&change, 1});
        if (trial.passed) {
          cure_ = progress_;
          cure_.push_back(change);
          if (!change.is_workaround) return std::nullopt;
        }
        all_in_vain &= is_same_error(clue, trial);
        if (!step && !change.is_workaround && find != leads_for_targets && gets_past(clue, trial))
          step = {change, trial};
      }
      Guess& guess = progress_.empty() ? guess_ : next_guess_;
      // These two try the very fix that the guess states.
      if (all_in_vain && find == leads_from_guess) guess = {};
      if (all_in_vain && find == leads_for_targets && guess.finding.kind == leads.changes[0].kind)
        guess.finding.fix = "";
      if (leads.finding && !has_finding) guess.finding = *leads.finding;
      has_finding |= leads.finding.has_value();
      if (step) break;
    }
    return step;
  }

  void follow_leads() {
    constexpr size_t kMostChanges = 6;
    std::optional<Clue> clue = first_;
    while (progress_.size() < kMostChanges) {
      const auto step = try_leads(*clue);
      if (!step) return;
      const auto& [change, trial] = *step;
      progress_.push_back(change);
      next_error_ = trial.is_cut_short           ? ""
                    : work_.stage == Stage::load ? first_line(trial.output)
                                                 : first_error(trial.output);
      if (trial.is_cut_short) return;
      Attempt attempt = clue->attempt;
      change.apply(attempt);
      const Facts facts = toolchain_facts(machine_, machine_.compiler, machine_.toolkit, work_.folder);
      next_guess_ = work_.stage == Stage::load ? Guess() : diagnose_output(trial.output, facts).value_or(Guess());
      clue.emplace(
          Clue{work_, machine_, attempt, trial.output, next_guess_, trial.library, first_.deadline, first_.runner});
    }
  }

  // The fewest of the removals that cure the failure together; empty if they do not.
  Changes narrowed(std::span<const Change> removals) {
    if (removals.empty()) return {};
    const Trial trial = run_with(first_, removals);
    has_cleared_suspects_ |= is_same_error(first_, trial);
    if (trial.is_cut_short || is_same_error(first_, trial)) return {};
    // Another error means that the step needs one of them, and may still suffer from another.
    if (removals.size() == 1) return trial.passed ? Changes{removals[0]} : Changes();
    for (const auto half : {removals.first(removals.size() / 2), removals.subspan(removals.size() / 2)}) {
      if (Changes found = narrowed(half); !found.empty()) return found;
    }
    if (!trial.passed) return {};
    Changes needed(removals.begin(), removals.end());
    for (size_t i = needed.size(); i-- > 0 && needed.size() > 1;) {
      Changes fewer = needed;
      fewer.erase(fewer.begin() + static_cast<long>(i));
      if (run_with(first_, fewer).passed) needed = fewer;
    }
    constexpr size_t kWorthTelling = 5;
    return needed.size() <= kWorthTelling ? needed : Changes();
  }

  void question_suspects() {
    const Suspects suspects = find_suspects(first_);
    Changes found = narrowed(suspects.named);
    // In an author's loop the commands have worked a moment ago, and a slip in the source needs no long search.
    const std::optional<Place> place = place_in(first_.error());
    const bool is_new_slip = work_.passed_before && place && first_.is_own_file(place->file);
    if (found.empty() && !is_new_slip) {
      found = narrowed(suspects.likely);
      for (const Change& change : found.empty() && cure_.empty() ? replacements(first_) : Changes()) {
        if (found.empty() && run_with(first_, {&change, 1}).passed) found = {change};
      }
      if (cure_.empty() && (found.empty() || found[0].is_workaround)) {
        if (Changes more = narrowed(suspects.others); !more.empty()) found = more;
      }
    }
    if (found.empty() || (found[0].is_workaround && !(cure_.empty() && progress_.empty()))) return;
    if (found[0].cause.empty() && !cure_.empty()) found[0].cause = cure_[0].cause;
    cure_ = found;
  }

  // What the changes have shown, in place of a guess that may be wrong.
  Problem shown_by(const Changes& changes) const {
    const Change& change = changes.front();
    const bool keeps_guess = guess_.trust != Trust::none || work_.stage == Stage::load || change.is_workaround;
    const Kind kind = keeps_guess && guess_.finding.kind != Kind::other ? guess_.finding.kind : change.kind;
    const bool keeps_cause = change.cause.empty() && (guess_.trust != Trust::none || change.is_workaround);
    const std::string cause = keeps_cause ? guess_.finding.cause : change.cause;
    Strings fixes;
    for (const Change& each : changes) append_new(fixes, words_of(each.fix));
    return {work_.error + (cause.empty() ? "" : "\n  " + cause), join(fixes, ", and "), kind};
  }

  Problem cured() const {
    Problem problem = shown_by(cure_);
    const bool is_removal = std::ranges::all_of(cure_, &Change::is_removal);
    const char* result = work_.stage == Stage::load   ? "the library loads"
                         : work_.stage == Stage::link ? "the link passes"
                         : work_.project              ? "the file compiles"
                                                      : "the test passes";
    problem.fix += fmt::format("; {} {}",
                               !is_removal         ? "with that,"
                               : cure_.size() == 1 ? "without it"
                                                   : "without them",
                               result);
    if (cure_.back().is_workaround && !words_of(guess_.finding.fix).empty()) {
      problem.fix += fmt::format(". Otherwise, {}{}", kUntried, words_of(guess_.finding.fix));
    } else if (cure_.back().is_workaround && work_.project && work_.project->origin.is_users_own()) {
      problem.fix.insert(0, "mend that error, or ");
    }
    problem.is_tried = true;
    return problem;
  }

  Problem partly_cured() const {
    Problem problem = shown_by(progress_);
    if (next_error_.empty()) {
      problem.fix += "; that gets past this error, but there was no time to see the step end";
      return problem;
    }
    problem.fix += "; that gets past this error, and the next is: " + next_error_;
    if (!next_guess_.finding.cause.empty()) {
      problem.fix += fmt::format(" ({}; {}{})", next_guess_.finding.cause, kUntried, words_of(next_guess_.finding.fix));
    }
    return problem;
  }

  Problem not_cured() const {
    FailedWork revised = work_;
    revised.guess = guess_;
    Problem problem = untried_problem(revised);
    if (first_.deadline.has_passed()) {
      problem.fix += "; the experiments ran out of time";
    } else if (has_cleared_suspects_ && words_of(guess_.finding.fix).empty()) {
      problem.fix += "; other flags, variables and tools made no difference";
    }
    return problem;
  }

  const FailedWork& work_;
  const Machine& machine_;
  Lab lab_;
  const Clue first_;
  Guess guess_;

  Changes cure_;
  bool has_cleared_suspects_ = false;
  // The changes that have each got past one error, and the error that is left.
  Changes progress_;
  std::string next_error_;
  Guess next_guess_;
};

bool is_worth_experiments(const FailedWork& work) {
  return work.guess.trust != Trust::all;
}

}  // namespace

Problem investigate(const FailedWork& work, const Machine& machine, Runner& runner, const Clock& clock) {
  if (!is_worth_experiments(work)) return untried_problem(work);
  try {
    Problem problem = Inquiry(work, machine, runner, {clock, time_limit_s(work)}).conclude();
    end_progress();
    return without_values(problem, work);
  } catch (const std::exception&) {  // if experiments fail, as with no room for them, the error must still be told
    end_progress();
    return untried_problem(work);
  }
}

Problem investigate_aloud(const FailedWork& work, const Machine& machine, const std::string& context) {
  begin_error(context + without_values(work.error, work));
  if (is_worth_experiments(work))
    print_progress(
        fmt::format("  (looking for a fix, for at most {:.0f} s; --no-diagnose skips this)", time_limit_s(work)));
  return investigate(work, machine);
}

void investigate_probes(Machine& machine, bool toolkit_too) {
  const bool is_compilers = machine.compiler.problem.has_value();
  const std::shared_ptr<const FailedWork> failed =
      is_compilers ? machine.compiler.failed_test : machine.toolkit.failed_test;
  if (!failed || !is_worth_experiments(*failed) || (!is_compilers && !(toolkit_too && machine.toolkit.problem))) return;
  FailedWork work = *failed;
  std::optional<ScratchFolder> scratch;
  try {
    work.folder = scratch.emplace(folder_for_nvcc(temporary_root())).path();
    for (const auto& [name, text] : work.files) write_file(work.folder / name, text);
    work.links.create_in(work.folder);
  } catch (const fs::filesystem_error&) {
    return;
  }
  if (is_terminal(stderr)) print_note("note: " + first_line(without_values(work.error, work)));
  Problem problem = investigate(work, machine);
  if (!is_compilers && !problem.is_tried && !machine.toolkit.other_fix.empty()) {
    problem.fix += ". Or, " + machine.toolkit.other_fix;
    problem.is_tried = true;
  }
  if (is_compilers && machine.toolkit.problem == machine.compiler.problem) machine.toolkit.problem = problem;
  (is_compilers ? machine.compiler.problem : machine.toolkit.problem) = problem;
}

}  // namespace opsbuild
