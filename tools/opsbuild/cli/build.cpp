#include "build/build.hpp"

#include <fmt/format.h>

#include <chrono>
#include <set>

#include "cli/commands.hpp"
#include "cli/selection.hpp"
#include "prefix/publish.hpp"
#include "support/console.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

// Prints each cause once, with all the ops that it holds back. True if any of them fails the build.
bool announce_skips(const Plan& plan, const Options& options) {
  struct Group {
    Problem problem;
    Strings whole;
    Strings cuda_only;
    bool fails = false;
  };
  std::vector<Group> groups;
  std::map<std::string, size_t> by_cause;
  const bool named = !options.ops.empty();
  const bool builds_nothing = std::ranges::all_of(plan.ops, [](const OpPlan& op) { return op.skip.has_value(); });
  for (const OpPlan& op : plan.ops) {
    const std::optional<Problem>& problem = op.skip ? op.skip : op.cuda_skip;
    if (!problem) continue;
    const auto [place, is_new] = by_cause.emplace(problem->cause, groups.size());
    if (is_new) groups.push_back({*problem, {}, {}});
    Group& group = groups[place->second];
    (op.skip ? group.whole : group.cuda_only).push_back(op.op.name);
    // A probe that ran out of disk or memory has not shown that anything is missing.
    const bool accident = problem->kind == "disk-full" || problem->kind == "out-of-memory";
    group.fails |= named || (op.applies && (options.strict || op.loses_cuda || accident));
    group.fails |= builds_nothing && (op.applies || !options.no_cuda);
  }
  for (const Group& group : groups) {
    Strings what;
    if (!group.whole.empty()) what.push_back(name_list(group.whole));
    if (!group.cuda_only.empty()) what.push_back("the CUDA code of " + name_list(group.cuda_only));
    const Problem told = {fmt::format("skipped {}: {}", join(what, ", and "), group.problem.cause), group.problem.fix};
    group.fails ? print_error(told) : print_warning(told);
  }
  return std::ranges::any_of(groups, &Group::fails);
}

void announce_targets(const Plan& plan, const Machine& machine) {
  if (machine.driver.problem)
    print_warning({machine.driver.problem->cause + "; going on as with no GPU", machine.driver.problem->fix});
  if (!plan.arch_note.empty()) print_note("note: " + plan.arch_note);
  for (const Problem& warning : plan.arch_warnings) print_warning(warning);
}

void show_plan(const Plan& plan, const Options& options) {
  Json ops = Json::array();
  std::string text;
  for (const OpPlan& op : plan.ops) {
    std::vector<Strings> commands;
    for (const Compile& compile : op.compiles) append(commands.emplace_back(compile.launcher), compile.argv);
    if (!op.skip) commands.push_back(op.link);
    const std::optional<Problem>& problem = op.skip ? op.skip : op.cuda_skip;
    ops.push_back({{"name", op.op.name},
                   {"abi", abi_name(op.abi)},
                   {"gpu_archs", arch_texts(op.archs)},
                   {"commands", commands},
                   {"reason", text_or_null(problem ? problem->cause : "")}});
    const std::string code = op.skip            ? "skipped"
                             : op.archs.empty() ? "no CUDA"
                                                : "CUDA for " + join(arch_texts(op.archs), " ");
    text += fmt::format("# {} {}, {} ABI, {}\n", op.op.name, op.op.version, abi_name(op.abi), code);
    for (const Strings& command : commands) text += shell_join(command) + "\n";
  }
  print_data(options.json ? to_text({{"schema", 1}, {"ops", ops}}) : text);
}

// Exit 0 says that the ops were built. It cannot say that a script here will get them, so that is said apart.
void announce_what_a_load_would_meet(const Report& report, const BuildResult& result) {
  std::set<std::string> made(result.built.begin(), result.built.end());
  made.insert(result.up_to_date.begin(), result.up_to_date.end());
  const Machine& machine = report.machine;
  for (const Row& row : report.rows) {
    const bool chosen_cpu_only = row.record && row.record->cuda_left_out && row.status == Status::mismatch;
    if (made.contains(row.name) || row.orphan) announce_leftovers(row);
    const bool only_others_are_stale = row.status == Status::stale && !row.is_stale_here;
    if (!made.contains(row.name) || !row.problem || chosen_cpu_only || only_others_are_stale) continue;
    const bool shadowed = row.status == Status::stale && row.record->backends.back() == "cuda";
    print_warning(
        {fmt::format("`{}` is built, but a load here would {}: {}", row.name,
                     row.status == Status::stale ? "get a stale build" : "fail", row.problem->cause),
         row.problem->fix +
             (shadowed ? fmt::format(", or withdraw every variant first with `opsbuild remove {}`", row.name) : "")});
  }
  if (made.empty() || machine.python.executable.empty()) return;
  if (machine.python.loader.empty()) {
    print_warning(
        {fmt::format("{} cannot import opsbuild, so its scripts cannot load the ops",
                     machine.python.executable.string()),
         fmt::format("install opsbuild there: `{} -m pip install PATH`, where PATH is opsbuild's wheel or source",
                     shell_quote(machine.python.executable.string()))});
  }
  const auto is_ours = [&](const fs::path& prefix) { return resolved(prefix) == resolved(report.prefix); };
  if (std::ranges::none_of(searched_prefixes(machine), is_ours)) {
    print_warning({fmt::format("opsbuild.load does not search {}", report.prefix.string()),
                   has_text(report.prefix.native(), ":")
                       ? "its path has a colon, so make a link to it, and name that in OPSBUILD_PREFIX"
                       : fmt::format("run `export OPSBUILD_PREFIX={}`", shell_quote(report.prefix.string()))});
  }
}

std::string summary(const BuildResult& result, size_t selected, std::chrono::duration<double> elapsed) {
  const size_t skipped = selected - result.built.size() - result.up_to_date.size() - result.failed.size();
  Strings parts;
  for (const auto& [count, word] : {std::pair{result.built.size(), "built"},
                                    {result.up_to_date.size(), "up to date"},
                                    {skipped, "skipped"},
                                    {result.failed.size(), "failed"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, word));
  }
  return fmt::format("{} in {:.1f} s", join(parts, ", "), elapsed.count());
}

// The last build decides whose kernel DeepSpeed gets.
void remember_substitutes(const Selection& selection, const BuildResult& result, const Machine& machine,
                          const Prefix& prefix) {
  Strings made = result.built;
  append(made, result.up_to_date);
  for (const std::string& op : made) {
    if (op.starts_with(kDeepSpeedOps)) set_substitute(op, std::nullopt, prefix);
  }
  for (const auto& [theirs, ours] : selection.substitutes) {
    if (has_item(made, ours)) set_substitute(theirs, Substitute{ours, machine.deepspeed.version}, prefix);
  }
}

// The ops to build. DeepSpeed's can be known only once the toolchain is; a manifest's are checked before any probe.
class Request {
 public:
  explicit Request(const Options& options) : manifest(chosen_manifest(options)), options_(options) {
    if (options.from.empty()) selection = select_ops(options, manifest);
  }

  bool may_use_cuda() const { return !options_.from.empty() || std::ranges::any_of(selection.ops, &Op::can_use_cuda); }

  void complete(const PlanOptions& plan_options, const Prefix& prefix, Writing writing, Machine& machine) {
    if (options_.from.empty()) return;
    manifest = deepspeed_manifest(options_, plan_options, prefix, writing, machine);
    selection = select_ops(options_, manifest);
  }

  Manifest manifest;
  Selection selection;

 private:
  const Options& options_;
};

Exit run_dry(const Options& options, Request& request, const PlanOptions& plan_options, const Prefix& prefix,
             Machine machine) {
  if (machine.torch.problem) throw Error(*machine.torch.problem);
  probe_toolchain({options.no_cuda, {options.cuda_home, false, {}}, temporary_root()}, request.selection.ops, machine);
  request.complete(plan_options, prefix, Writing::none, machine);
  const Plan plan = make_plan(request.selection.ops, machine, plan_options);
  announce_targets(plan, machine);
  show_plan(plan, options);
  return announce_skips(plan, options) ? Exit::failed : Exit::good;
}

}  // namespace

Exit run_build(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  Request request(options);
  const std::vector<Op>& ops = request.selection.ops;
  const int jobs = chosen_jobs(options);
  require_replaceable_output(options);
  Machine machine = probe_host(options.target);
  machine.cuda_wanted = wants_cuda(machine.torch, options.no_cuda);
  const PlanOptions plan_options = chosen_plan_options(options, machine);
  const Site site = required_site(options, machine);
  if (options.dry_run) return run_dry(options, request, plan_options, site.prefix, machine);
  if (machine.torch.problem) {
    // With no torch, a default prefix would be litter in a Python that is most likely the wrong one.
    if (!options.prefix.empty() || is_folder(site.prefix.root())) {
      require_usable(site.prefix);
      store_report(survey(options, request.manifest, site, machine));
    }
    throw Error(*machine.torch.problem);
  }

  require_usable(site.prefix);
  const fs::path build_dir = options.build_dir.empty() ? default_build_dir() : user_path(options.build_dir);
  const FileLock turn(site.prefix.root() / ".build.lock",
                      [] { print_note("waiting for another build of this prefix"); });
  std::vector<Op> reported = list_ops(request.manifest, site.prefix, machine).ops;
  append(reported, ops);
  probe_toolchain({options.no_cuda, {options.cuda_home, request.may_use_cuda(), build_dir / "probes"}, build_dir},
                  reported, machine);
  const auto report_now = [&] {
    return make_report(list_ops(request.manifest, site.prefix, machine), site, machine, plan_options);
  };
  try {
    request.complete(plan_options, site.prefix, Writing::to_prefix, machine);
  } catch (const Error& error) {
    machine.deepspeed.problem = error.problem();
    if (error.exit() != Exit::usage) store_report(report_now());
    throw;
  }

  const Plan plan = make_plan(ops, machine, plan_options);
  announce_targets(plan, machine);
  const bool skip_fails = announce_skips(plan, options);
  const BuildResult result = build_ops(
      plan, machine, site.prefix, {build_dir, jobs, options.verbose, options.no_check ? Checks::skip : Checks::run});
  remember_substitutes(request.selection, result, machine, site.prefix);

  const Report report = report_now();
  try {
    store_report(report);
  } catch (const fs::filesystem_error& error) {
    if (result.failed.empty()) {
      show_report(report, options);  // with the prefix full, this is the only copy
      throw;
    }
    print_warning({"the prefix keeps its earlier report: " + error.code().message(), "use the one printed here"});
  }
  show_report(report, options);
  announce_what_a_load_would_meet(report, result);
  print_note(summary(result, ops.size(), std::chrono::steady_clock::now() - start));
  return skip_fails || !result.failed.empty() ? Exit::failed : Exit::good;
}

}  // namespace opsbuild
