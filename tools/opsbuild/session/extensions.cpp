#include "session/extensions.hpp"

#include <fmt/format.h>

#include "build/gpu_files.hpp"
#include "build/staging.hpp"
#include "compile/libraries.hpp"
#include "compile/standard.hpp"
#include "experiment/failed_step.hpp"
#include "machine/compiler.hpp"
#include "model/gpu_code.hpp"
#include "plan/listing.hpp"
#include "session/project_commands.hpp"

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
  const Observer::Time start = std::chrono::system_clock::now();
  const SessionSetup& setup = worker.session.setup();
  Machine machine = worker.session.machine();  // the commands were read against its tools
  static_cast<Platform&>(machine) = worker.machine();
  if (machine.ninja.problem) throw Error(*machine.ninja.problem);
  const Targets targets = choose_targets(setup.request.targets, machine);
  ProjectReader reader(request, machine, targets, worker.session.cuda_home(), setup.request.launcher);
  std::vector<Commands> commands;
  std::vector<Strings> outputs;
  for (const protocol::Extension& extension : request.extensions)
    commands.push_back(reader.read(extension, outputs.emplace_back()));
  std::vector<Problem> warnings = reader.warnings;
  if (std::ranges::any_of(commands, &Commands::has_gpu_code)) append(warnings, targets.gpus.warnings);
  const auto note_repairs = [&](const Strings& notes) {
    for (const Problem& warning : warnings) note_warning(worker.session.folder(), warning);
    for (const std::string& note : notes) worker.note({Happening::repaired, "", note});
  };

  ScratchFolder::remove_abandoned(folder_for_nvcc(setup.build.build_dir));
  const ScratchFolder work(folder_for_nvcc(setup.build.build_dir));
  if (setup.is_dry) {
    for (size_t i = 0; i < commands.size(); ++i) {
      append(warnings, raise_doubtful_standards(commands[i].compiles, machine, work.path()));
      worker.note({Happening::planned, "", stored_text(planned_entry(request.extensions[i].name, commands[i]))});
    }
    note_repairs(reader.notes);
    return {};
  }

  worker.runner();  // torch is imported while the compilers run
  reader.links.create_in(work.path());
  FileHashes hashes;
  const CompileOptions options{setup.build.build_dir, work.path(),
                               setup.build.jobs,      std::atoi(variable("MAX_JOBS").c_str()),
                               setup.build.verbose,   start};
  Workplace place(machine, options, reader.links, hashes);
  std::vector<Order> orders;
  for (size_t i = 0; i < commands.size(); ++i)
    orders.push_back({&commands[i], request.extensions[i].name, project_here()});
  std::vector<Fulfilment> results = carry_out(orders, place);

  protocol::CompiledExtensions answer;
  bool has_explained = false;  // setuptools stops at the first extension that fails
  for (const Fulfilment& result : results) {
    for (const Problem& warning : result.warnings) append_new(warnings, warning);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    std::optional<Problem>& failure = results[i].failure;
    deliver(outputs[i], request.extensions[i].places, place);
    if (results[i].failed_work && !std::exchange(has_explained, true))
      failure = worker.explained(*results[i].failed_work);
    Strings left_out;
    for (const Problem& warning : warnings) left_out.push_back(warning.cause);
    if (failure && !left_out.empty())
      failure->fix += ". The project may need an older torch or toolkit: " + join(left_out, "; ");
    if (!failure) {
      note_built(worker.session.folder(), Happening::built, orders[i].name, commands[i], results[i].compiled);
      worker.note_gpus_of(orders[i].name, worker.gpu_files[orders[i].name] = read_gpu_files(commands[i], work.path()));
    }
    answer.extensions.push_back({protocol::Told::of(failure), shown_output(results[i])});
  }
  reader.notes.insert(reader.notes.end(), place.notes.begin(), place.notes.end());
  note_repairs(reader.notes);
  return answer;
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
