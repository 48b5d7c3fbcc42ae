#include "session/worker.hpp"

#include "experiment/safe_edits.hpp"
#include "machine/compiler.hpp"
#include "pipeline/reporting.hpp"
#include "session/build_steps.hpp"
#include "session/entries.hpp"
#include "session/explanations.hpp"
#include "session/extensions.hpp"
#include "session/load_tests.hpp"
#include "session/ops.hpp"
#include "session/prebuild.hpp"
#include "session/products.hpp"
#include "session/suspicions.hpp"
#include "session/tool_builds.hpp"
#include "session/wheel_needs.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

bool is_same_python(const fs::path& one, const fs::path& other) {
  return resolved(one.parent_path()) == resolved(other.parent_path()) && resolved(one) == resolved(other);
}

Json answer_to(const Json& message, Worker& worker, const Connection& connection) {
  const std::string kind = message.at("kind");
  const Json& request = message.at("request");
  worker.adopt(message.at("caller"));
  if (kind == "BuildStep") return serve_build_step(request, worker, connection);
  if (kind == "ReadCommands") return read_commands(request, worker);
  if (kind == "CompileExtensions") return compile_extensions(request, worker);
  if (kind == "BuildLibraries") return build_libraries(request, worker);
  if (kind == "ExplainLink") throw Error(explain_link(request, worker));
  if (kind == "BuildCall") return build_call(request, worker);
  if (kind == "ExplainCompile") throw Error(explain_compile(request, worker));
  if (kind == "DescribeWheel") return describe_wheel(request, worker);
  if (kind == "ReadCpuFeatures") return read_cpu_features(request, worker);
  if (kind == "JudgeWheel") judge_wheel(request, worker);
  if (kind == "ExamineSources") note_suspicions(request.get<protocol::ExamineSources>().folder, worker.session);
  if (kind == "AddTorchNote") add_torch_note(request, worker);
  if (kind == "TestLibraries") test_libraries(request, worker);
  if (kind == "PublishEntry") publish_tools_files(request, worker);
  if (kind == "MakeDriverStub") make_driver_stub(request, worker.machine());
  if (kind == "BuildDeepSpeedOp") build_deepspeed_op(request, worker);
  return Json::object();
}

Json answer_or_problem(const std::string& line, Worker& worker, const Connection& connection) {
  Problem problem;
  try {
    return answer_to(parse_json(line), worker, connection);
  } catch (const Error& error) {
    problem = error.problem();
  } catch (const fs::filesystem_error& error) {
    problem = file_problem(error);
  } catch (const std::exception& error) {
    problem = {error.what(), "if the machine is not out of memory or processes, this is a fault in opsbuild"};
  }
  return {{"problem", protocol::Told::of(problem)}};
}

}  // namespace

void Worker::adopt(const protocol::Caller& caller) {
  clearenv();
  for (const auto& [name, value] : caller.variables) setenv(name.c_str(), value.c_str(), 1);
  session.take_hook_out();
  fs::current_path(caller.folder);
  if (caller.python.empty()) return;
  python_ = caller.python;
  if (!is_same_python(caller.python, machine_.python.executable) || caller.torch_version != machine_.torch.version)
    probe_platform_again();
}

void Worker::probe_platform_again() {
  dismiss_runner();
  const Variables variables = machine_.variables;  // they go with the tools
  static_cast<Platform&>(machine_) = probe_platform({python_, ""});
  machine_.variables = variables;
  if (machine_.torch.problem) throw Error(*machine_.torch.problem);
}

void Worker::use_callers_tools(const std::string& cuda_home) {
  session.restore_users_variables();
  const Machine& probed = session.machine();
  const bool has_own_toolkit = !cuda_home.empty() && cuda_home != session.cuda_home();
  const bool is_as_probed =
      session.has_probed_tools() && !has_own_toolkit && machine_.torch.build_id == probed.torch.build_id;
  Platform platform = machine_;
  platform.variables = read_variables();
  machine_ =
      is_as_probed ? probed : session.probe(platform, has_own_toolkit ? cuda_home : session.setup().request.cuda_home);
  static_cast<Platform&>(machine_) = platform;
}

TestRunner& Worker::runner() {
  if (!scratch_) scratch_.emplace(session.folder());
  if (!runner_) runner_.emplace(machine_, scratch_->path());
  return *runner_;
}

void Worker::dismiss_runner() {
  runner_.reset();
  scratch_.reset();
}

void Worker::note_gpus_of(const std::string& extension, const GpuFiles& files) const {
  if (!has_loadable_code(files)) return;
  const ServedGpus served = served_gpus(files, archs_in(gpu_files.at(extension)), machine_.torch.cuda);
  note_gpus(session.folder(), extension, arch_texts(served.archs));
}

NamedPrefix Worker::prefix() const {
  const SessionSetup& setup = session.setup();
  return setup.is_prefix_named ? setup.prefix
                               : NamedPrefix{Prefix(searched_prefixes(machine_).at(0)), setup.prefix.options};
}

Problem Worker::explained(const FailedWork& work) const {
  if (session.setup().build.diagnose == Diagnose::by_wording) return untried_problem(work);
  print_note("opsbuild: " + work.error + "\nopsbuild: looking for a fix; --no-diagnose skips this");
  note({protocol::Happening::investigating});
  return investigate(work, machine_);
}

Problem Worker::explained_compile(FailedWork work, const fs::path& folder) const {
  work.output = with_absolute_places(work.output, folder);  // or no experiment could edit a copy of those files
  Problem problem = explained(work);
  const bool is_worth_a_look = problem.is_tried || work.guess.rewrite.meaning == Meaning::is_kept;
  if (is_worth_a_look && !session.setup().repairs_sources && !safe_edits_for(work, machine_, folder).empty())
    problem.fix += ". With --repair, opsbuild makes such edits in a private copy, and saves the diff";
  return problem;
}

void serve(const Session& session, Connection& connection) {
  // A job may go on for days after its last call, and an imported torch holds much memory.
  constexpr int kIdleMs = 10'000;
  annotate_for_ci(false);  // `run` tells these errors itself
  Worker worker(session);
  for (;;) {
    if (!connection.wait(kIdleMs)) worker.dismiss_runner();
    const std::optional<std::string> line = connection.receive();
    if (!line) return;
    const std::string answer = stored_text(answer_or_problem(*line, worker, connection));
    end_progress();
    connection.send(answer);
  }
}

}  // namespace opsbuild
