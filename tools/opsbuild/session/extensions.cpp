#include "session/extensions.hpp"

#include <fmt/format.h>

#include "build/gpu_files.hpp"
#include "build/staging.hpp"
#include "experiment/failed_step.hpp"
#include "machine/compiler.hpp"
#include "machine/torch.hpp"
#include "model/gpu_code.hpp"
#include "session/project_build.hpp"
#include "session/wheel_needs.hpp"

namespace opsbuild {
namespace {

using protocol::Happening;

Project project_here() {
  return {setup_py_origin(fs::current_path()), fs::current_path()};
}

void deliver(const Strings& outputs, const Strings& places, const Workplace& place) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (place.made.contains(outputs[i]) && place.made.at(outputs[i]).ok)
      replace_file(places.at(i), without_process_ids(read_file(place.options.work / outputs[i])));
  }
}

// What the tools printed, without their commands. It ends up in pip's output, and so in the logs of CI.
std::string shown_output(const Fulfilment& result) {
  Strings lines = split(result.log, "\n");
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("$ "); });
  return without_values(join(lines, "\n"), result.failed_work.value_or(FailedWork()));
}

}  // namespace

protocol::Outputs read_commands(const protocol::ReadCommands& request, Worker& worker) {
  protocol::Outputs outputs;
  for (const protocol::ProjectCommand& command : request.commands)
    outputs.files.push_back(read_step(command, worker.session.machine(), worker.session.cuda_home()).output);
  return outputs;
}

protocol::CompiledExtensions compile_extensions(const protocol::CompileExtensions& request, Worker& worker) {
  Machine machine = worker.session.machine();  // the commands were read against its tools
  static_cast<Platform&>(machine) = worker.machine();
  const Targets targets = choose_targets(worker.session.setup().request.targets, machine);
  ProjectBuild build(request, machine, targets, worker.session.cuda_home(), worker, Author::setup_py);
  if (worker.session.setup().is_dry) {
    build.note_plan();
    return {};
  }
  worker.runner();  // torch is imported while the compilers run
  std::vector<Fulfilment> results = build.compile(std::vector(request.extensions.size(), project_here()));

  protocol::CompiledExtensions answer;
  bool has_explained = false;  // setuptools stops at the first extension that fails
  for (size_t i = 0; i < results.size(); ++i) {
    std::optional<Problem>& failure = results[i].failure;
    deliver(build.outputs[i], request.extensions[i].places, build.place());
    if (const auto& work = results[i].failed_work; work && !std::exchange(has_explained, true))
      failure = worker.explained_compile(*work, request.extensions[i].commands.at(0).folder);
    Strings left_out;
    for (const Problem& warning : build.warnings) left_out.push_back(warning.cause);
    if (failure && !left_out.empty())
      failure->fix += ". The project may need an older torch or toolkit: " + join(left_out, "; ");
    if (!failure) {
      const std::string& name = request.extensions[i].name;
      note_built(worker.session.folder(), Happening::built, name, build.commands[i], results[i].compiled);
      worker.note_gpus_of(name, worker.gpu_files[name] = read_gpu_files(build.commands[i], build.work()));
      if (worker.session.setup().adds_wheels) note_facts_for_wheel(name, build.commands[i], build.place(), worker);
    }
    answer.extensions.push_back({protocol::Told::of(failure), shown_output(results[i])});
  }
  build.note_repairs();
  return answer;
}

void add_torch_note(const protocol::AddTorchNote& request, Worker& worker) {
  const fs::path library = resolved(request.library);
  const fs::perms mode = fs::status(library).permissions();
  replace_file(library, with_torch_note(read_file(library), note_of(worker.machine().torch)));
  fs::permissions(library, mode);
}

Problem explain_link(const protocol::ExplainLink& request, Worker& worker) {
  Command command{request.words, request.folder, {{"LC_ALL", "C"}}, 0};
  command.argv.at(0) = find_program(command.argv[0]);
  const Outcome outcome = run(command);
  if (outcome.ok() || !outcome.start_error.empty())
    return {fmt::format("the project's own link with {} has failed", request.words[0]), "see its output above"};
  return worker.explained(
      describe_step({Stage::link, command.argv, outcome.output, request.folder, project_here()}, worker.machine()));
}

}  // namespace opsbuild
