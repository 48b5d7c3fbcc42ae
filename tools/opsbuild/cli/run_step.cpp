// `opsbuild __step ORDER`, which the hook calls under `opsbuild run`. ORDER is a JSON file with an `action`, and the
// answer goes to ORDER.answer. Neither is public. Problems have the keys of `with_problem`.
#include <fmt/format.h>

#include <iostream>

#include "build/compile.hpp"
#include "build/extension_tests.hpp"
#include "build/staging.hpp"
#include "cli/commands.hpp"
#include "cli/report_output.hpp"
#include "experiment/failed_step.hpp"
#include "pipeline/building.hpp"
#include "prefix/publish.hpp"
#include "sources/capture/calls.hpp"
#include "sources/capture/manifest_writer.hpp"
#include "sources/setuptools/commands.hpp"
#include "support/console.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

Json problem_list(const std::vector<Problem>& problems) {
  Json list = Json::array();
  for (const Problem& problem : problems) list.push_back(with_problem(Json::object(), problem));
  return list;
}

Json op_answer(const OpPlan& op, size_t compiled, const std::optional<Problem>& problem) {
  const Json plan = planned_op(op);
  return with_problem<Json>({{"files", op.compiles.size()},
                             {"compiled", compiled},
                             {"archs", op.has_gpu_code() ? join(plan["gpu_archs"], " ") : ""},
                             {"plan", plan}},
                            op.skip ? op.skip : problem);
}

// The hook tells the whole problem later. pip shows this note only with -v.
Problem explained(const FailedWork& work, const Machine& machine, const Options& options) {
  if (options.no_diagnose) return untried_problem(work);
  print_note("opsbuild: " + work.error + "\nopsbuild: looking for a fix; --no-diagnose skips this");
  return investigate(work, machine);
}

// Puts each object that could be made where setuptools expects it.
void deliver_objects(const OpPlan& op, const Json& extension, const fs::path& work) {
  const auto deliver = [&](const std::string& object, const std::string& place) {
    if (is_file(work / object)) replace_file(place, without_process_ids(read_file(work / object)));
  };
  for (size_t i = 0; i < op.compiles.size(); ++i) deliver(op.compiles[i].object, extension["compiles"][i].at("object"));
  if (!op.device_link.empty()) deliver(op.device_object, extension["device_link"].at("object"));
}

Json compile_extensions(const Json& order, const Options& options) {
  const Observer::Time start = std::chrono::system_clock::now();
  const SetuptoolsSource source(order);
  const Platform platform = probe_platform(options.torch);
  Request request = request_for_project(options, source, platform);
  if (!source.may_use_cuda()) request.cuda = Cuda::left_out;
  const Resolution resolution = resolve(source, platform, Prefix({}), request);
  const Plan& plan = resolution.plan;
  if (resolution.machine.ninja.problem) throw Error(*resolution.machine.ninja.problem);

  std::vector<Candidate> candidates;
  for (const OpPlan& op : plan.ops) candidates.push_back({&op});
  ScratchFolder::remove_abandoned(folder_for_nvcc(request.build_dir));
  const ScratchFolder work(folder_for_nvcc(request.build_dir));
  FileHashes hashes;
  CompileOptions how{request.build_dir, work.path(), options.jobs.empty() ? 0 : chosen_jobs(options),
                     options.verbose,   start,       chosen_jobs(options)};
  if (!options.dry_run) compile_candidates(candidates, plan, resolution.machine, how, hashes);
  // Some files take several times the memory that a job is given.
  const auto ran_out = [](const Candidate& candidate) {
    return candidate.failure && candidate.failure->kind == Kind::out_of_memory;
  };
  if (std::ranges::any_of(candidates, ran_out)) {
    print_note("note: memory ran out, so the remaining files are compiled one at a time");
    for (Candidate& candidate : candidates) candidate = {.plan = candidate.plan};
    how.jobs = 1;
    compile_candidates(candidates, plan, resolution.machine, how, hashes);
  }

  // setuptools stops at the first extension that fails, so the others get no experiments.
  const auto failed = std::ranges::find_if(candidates, [](const Candidate& c) { return c.failed_work.has_value(); });
  if (failed != candidates.end()) failed->failure = explained(*failed->failed_work, resolution.machine, options);

  Json ops = Json::array();
  for (size_t i = 0; i < candidates.size(); ++i) {
    deliver_objects(plan.ops[i], order["extensions"][i], work.path());
    ops.push_back(op_answer(plan.ops[i], candidates[i].compiled, candidates[i].failure));
    ops.back()["log"] = candidates[i].log;
  }
  return {{"ops", ops}, {"warnings", problem_list(plan.warnings)}};
}

Json explain_link(const Json& order, const Options& options) {
  const fs::path build_dir = chosen_build_dir(options);
  const Machine machine = probe_machine(probe_platform(options.torch), {Cuda::left_out, {}, build_dir});
  const fs::path root = fs::current_path();
  FailedStep step{Stage::link, order.at("command"), order.at("output"), root, {setup_py_origin(root), root}};
  step.argv.at(0) = find_program(step.argv[0]);
  return with_problem(Json::object(), explained(describe_step(step, machine), machine, options));
}

// torch is imported while the extensions are compiled. Their libraries then come as one line of JSON on the standard
// input.
Json test_extensions(const Options& options) {
  ExtensionTests tests(probe_platform(options.torch), options.cuda_home, chosen_build_dir(options));
  std::string line;
  std::getline(std::cin, line);
  const Json libraries = parse_json(line);
  Json results = Json::array();
  for (const ExtensionVerdict& verdict :
       tests.run(libraries.is_array() ? libraries.get<Paths>() : Paths(), setup_py_origin(fs::current_path()),
                 options.no_check ? Diagnose::by_wording : options.diagnose())) {
    results.push_back(with_problem<Json>({{"is_certain", verdict.is_certain && !options.no_check}}, verdict.problem));
  }
  return {{"results", results}};
}

// A call keeps its op's name for as long as its flags and the paths of its files stay the same, so that an edited
// source replaces its earlier build. Another call of the same name gets the next free one.
Strings names_of_other_calls(const Prefix& prefix, const std::string& call) {
  Strings taken = chosen_manifest({}).names();
  for (const std::string& op : prefix.ops()) {
    const std::vector<Record> records = prefix.read_records(op).records;
    if (!records.empty() && fs::path(records[0].manifest).parent_path().filename() != call) taken.push_back(op);
  }
  return taken;
}

// The call becomes a manifest in the build folder, and takes the road of any other.
Json build_call(const Json& order, Options options) {
  const Platform platform = probe_platform(options.torch);
  const NamedPrefix where = required_prefix(options, platform);
  std::optional<FileLock> turn;
  if (!options.dry_run) require_usable(where.prefix);
  if (!options.dry_run) turn.emplace(where.prefix.root() / ".build.lock");

  options.no_check = true;  // the code is not the user's, and torch would load it whatever it changes
  const fs::path calls = order.at("calls").get<std::string>();
  options.manifest = chosen_build_dir(options) / "calls" / order.at("key").get<std::string>() / "ops.toml";
  fs::create_directories(fs::path(options.manifest).parent_path());
  write_captured_manifest(read_captured_calls(calls, names_of_other_calls(where.prefix, order.at("key"))).ops, calls,
                          options.manifest, {});
  Catalog catalog = chosen_manifest(options);
  for (Op& op : catalog.ops) {  // the advice is for the call, since the user never sees this manifest
    op.origin.defined_by = DefinedBy::jit_call;
  }
  const FixedSource source(catalog);
  Request request = request_for_project(options, source, platform);
  request.targets.own_archs =
      order.at("archs").empty() ? Archs() : parse_arch_list(join(order["archs"], " "), "the call's flags");
  const Resolution resolution = resolve(source, platform, where.prefix, request);
  const OpPlan& op = resolution.plan.ops.at(0);

  std::optional<Problem> problem = op.cuda_skip;
  size_t compiled = 0;
  if (!options.dry_run && !op.skip && !problem) {
    const FinishedBuild build = build_and_report(source, resolution, where, chosen_build_options(options, request));
    store_report(build.report);
    compiled = build.result.compiled;
    if (!build.result.failed.empty())
      problem = where.prefix.read_failure(op.op.name).value_or(Failure{{"it failed", "see above"}, {}}).problem;
  }
  return {{"ops", {op_answer(op, compiled, problem)}}, {"warnings", problem_list(resolution.plan.warnings)}};
}

}  // namespace

Exit run_step(const Options& options) {
  const Json order = read_as<Json>(options.file).value();
  const std::string action = order.at("action");
  Json answer;
  try {
    answer = action == "compile" ? compile_extensions(order, options)
             : action == "link"  ? explain_link(order, options)
             : action == "load"  ? test_extensions(options)
                                 : build_call(order, options);
  } catch (const Error& error) {
    answer = with_problem(Json::object(), error.problem());
  } catch (const fs::filesystem_error& error) {
    answer = with_problem(Json::object(), file_problem(error));
  }
  write_file(options.file + ".answer", stored_text(answer));
  return Exit::good;
}

}  // namespace opsbuild
