#include "session/tool_builds.hpp"

#include <fmt/format.h>

#include "build/fingerprint.hpp"
#include "build/gpu_files.hpp"
#include "build/staging.hpp"
#include "experiment/failed_step.hpp"
#include "inputs/link_inputs.hpp"
#include "invocation/meaning.hpp"
#include "machine/compiler.hpp"
#include "machine/torch.hpp"
#include "prefix/sharing.hpp"
#include "session/project_build.hpp"

namespace opsbuild {
namespace {

struct Tools {
  Machine machine;
  fs::path cuda_home;
};

// The session's, unless the program has chosen other compilers since `run` began.
Tools tools_for(const protocol::BuildLibraries& request, Worker& worker) {
  Tools tools{worker.session.machine(), worker.session.cuda_home()};
  try {
    for (const protocol::ToolLibrary& library : request.libraries) {
      for (const protocol::ToolStep& step : library.compiles)
        read_step({step.words, library.folder}, tools.machine, tools.cuda_home);
    }
  } catch (const Error&) {
    if (!variable("CUDA_HOME").empty()) tools.cuda_home = variable("CUDA_HOME");
    tools.machine = worker.session.probe(worker.machine(), tools.cuda_home);
  }
  static_cast<Platform&>(tools.machine) = worker.machine();
  // These may be folders of links, whose files are the toolkit's all the same.
  tools.machine.toolkit.extra_include_dirs.push_back(tools.cuda_home / "include");
  append(tools.machine.toolkit.extra_library_dirs, {tools.cuda_home / "lib64", tools.cuda_home / "lib64/stubs"});
  return tools;
}

protocol::CompileExtensions as_extensions(const protocol::BuildLibraries& request, const Tools& tools) {
  Movable names(request.fixed_names.begin(), request.fixed_names.end());
  names.insert({{"opsbuild.cuda", tools.cuda_home}, {"opsbuild.packages", tools.machine.python.site_packages}});
  protocol::CompileExtensions extensions;
  extensions.project = request.package;
  extensions.is_in_place = true;
  for (const protocol::ToolLibrary& library : request.libraries) {
    extensions.extensions.push_back({library.name, {}, {}});
    for (const protocol::ToolStep& step : library.compiles) {
      const Invocation command = with_fixed_names(Invocation::of_command(step.words), library.folder, names);
      extensions.extensions.back().commands.push_back({command.words(), library.folder});
    }
  }
  return extensions;
}

// Takes one library from its objects to the files of its entry. Call `finish` once.
class ToolLink {
 public:
  ToolLink(const protocol::BuildLibraries& request, size_t index, const Project& project, ProjectBuild& build)
      : request_(request),
        library_(request.libraries[index]),
        commands_(build.commands[index]),
        project_(project),
        place_(build.place()) {
    for (size_t i = 0; i < library_.compiles.size(); ++i)
      in_work_[library_.compiles[i].output] = build.work() / build.outputs[index][i];
    for (const protocol::ToolStep& step : library_.later_steps) {
      const std::string name = fs::path(step.output).filename();
      in_work_[step.output] = build.work() / std::to_string(index) / name;
    }
    fs::create_directory(build.work() / std::to_string(index));
    for (const Compile& compile : commands_.compiles) inputs_.add(place_.made.at(compile.object).inputs);
  }

  std::optional<FailedWork> run_later_steps() {
    for (const protocol::ToolStep& step : library_.later_steps) {
      if (std::optional<FailedWork> failed = run_step(step)) return failed;
    }
    return std::nullopt;
  }

  protocol::BuiltLibrary finish() {
    if (!inputs_.unknown_input.empty()) {
      return {{fmt::format("the header in {} is not known, so no later job could check it", inputs_.unknown_input),
               "write that header's name out in the test", ""}};
    }
    const fs::path made = in_work_.at(library_.later_steps.back().output);
    const Machine& machine = place_.machine;
    protocol::BuiltLibrary built{.needs_python = has_read_from({machine.python.include_dir}),
                                 .needs_torch = has_read_from(machine.torch.include_dirs),
                                 .needed = try_read_elf(made, Symbols::skip).value_or(Elf()).needed};
    std::string library = without_folders(without_process_ids(read_file(made)));
    if (built.needs_torch) library = with_torch_note(std::move(library), note_of(machine.torch));
    write_file(fs::path(library_.place) / "library", library);
    write_file(fs::path(library_.place) / kLookupsFile, lookups_text(completed_searches()));

    std::set<Strings> levels;
    for (const Compile& compile : commands_.compiles) levels.insert(instruction_set_flags(compile.command));
    for (const Strings& flags : levels) {
      for (const std::string& feature : probe_cpu_features(machine.compiler, flags, place_.options.work))
        append_new(built.cpu_features, feature);
    }
    return built;
  }

 private:
  std::optional<FailedWork> run_step(const protocol::ToolStep& step) {
    Strings words = step.words;
    for (std::string& word : words) word = in_work_.contains(word) ? in_work_.at(word).native() : word;
    if (const fs::path program = find_program(words[0]); !program.empty()) words[0] = program;
    const Invocation command = Invocation::of_command(words);
    const fs::path made = in_work_.at(step.output);
    const bool is_link = command.has(Role::shared);
    const bool has_depfile = place_.machine.compiler.linker_writes_depfile;
    Strings traced = words;
    if (is_link) append(traced, {"-Xlinker", has_depfile ? "--dependency-file=" + made.native() + ".d" : "--trace"});
    Command process = compiler_command(traced, place_.options.work, library_.folder);
    process.timeout_s = 0;
    const Outcome outcome = run(process);
    if (!outcome.ok()) {
      std::vector<Strings> compiles;
      for (const Compile& compile : commands_.compiles) compiles.push_back(compile.argv);
      const std::string output = outcome.output + outcome.start_error;
      return describe_step({Stage::link, words, output, library_.folder, project_, 1, compiles}, place_.machine);
    }
    if (is_link) add_link_inputs(with_absolute_paths(command, library_.folder), made, outcome.output);
    return std::nullopt;
  }

  // nvcc hands a link to the host's compiler, which searches for the libraries.
  void add_link_inputs(const Invocation& link, const fs::path& made, const std::string& output) {
    Commands asked{.library = made.lexically_relative(place_.options.work), .link = link.words()};
    if (link.dialect() == Dialect::nvcc) {
      asked.link = compiler_argv(place_.machine.compiler);
      append(asked.link, link.only({Role::shared, Role::input}).words());
      for (const std::string& folder : link.values(Role::library_folder)) asked.link.push_back("-L" + folder);
      for (const std::string& name : link.values(Role::library)) asked.link.push_back("-l" + name);
    }
    inputs_.add(find_link_inputs(asked, output, place_.observer));
  }

  bool has_read_from(const Paths& folders) const {
    return std::ranges::any_of(inputs_.system, [&](const auto& file) {
      const auto holds_it = [&](const fs::path& folder) { return !folder.empty() && is_within(file.first, folder); };
      return is_content_hash(file.second) && std::ranges::any_of(folders, holds_it);
    });
  }

  // Only the program's own files may want their real paths. The tool's have their fixed names by now.
  std::string without_folders(std::string library) const {
    CompiledCode code{.own = {}, .system = inputs_.system, .flags = {}, .is_call = true};
    for (const auto& file : inputs_.own) {
      const auto holds_it = [&](const auto& named) { return is_within(file.first, named.second); };
      (std::ranges::any_of(request_.fixed_names, holds_it) ? code.system : code.own).insert(file);
    }
    for (const Compile& compile : commands_.compiles) append(code.flags, compile.argv);
    return without_source_folders(std::move(library), code);
  }

  Lookups completed_searches() {
    Lookups& lookups = inputs_.lookups;
    std::set<std::string> reached;
    for (const Compile& compile : commands_.compiles) reached.insert(compile.source);
    for (const Lookup& lookup : lookups.own) reached.insert(lookup.found);
    // No search has led to some files, such as a file of options or an archive that a flag names.
    for (const auto& [file, state] : inputs_.own) {
      if (is_content_hash(state) && !reached.contains(file))
        lookups.own.push_back({.asker = "", .names = {file}, .found = file});
    }
    for (Lookup& lookup : lookups.own) lookup.folders.clear();
    inputs_.drop_repeated_lookups();
    add_checksums(lookups, inputs_.own);
    return lookups;
  }

  const protocol::BuildLibraries& request_;
  const protocol::ToolLibrary& library_;
  const Commands& commands_;
  const Project& project_;
  Workplace& place_;
  std::map<std::string, fs::path> in_work_;  // for each output, as the steps name it
  StepInputs inputs_;
};

Project project_of(const protocol::ToolLibrary& library, const protocol::BuildLibraries& request,
                   const Commands& commands) {
  const fs::path root = commands.compiles.empty() ? fs::path() : fs::path(commands.compiles[0].source).parent_path();
  if (!library.is_tools_own) return {jit_call_origin(), root};
  return {{.defined_by = DefinedBy::package, .package = request.package, .package_version = request.release}, root};
}

}  // namespace

protocol::BuiltLibraries build_libraries(const protocol::BuildLibraries& request, Worker& worker) {
  const Tools tools = tools_for(request, worker);
  Targets targets = choose_targets(worker.session.setup().request.targets, tools.machine);
  targets.gpus.are_named = false;  // the tool has been told of --arch, and knows which files suit which GPU
  const protocol::CompileExtensions extensions = as_extensions(request, tools);
  ProjectBuild build(extensions, tools.machine, targets, tools.cuda_home, worker, Author::run_time_compiler);
  std::vector<Project> projects;
  for (size_t i = 0; i < build.commands.size(); ++i) {
    for (Compile& compile : build.commands[i].compiles) compile.may_raise_standard = false;  // that is for torch
    projects.push_back(project_of(request.libraries[i], request, build.commands[i]));
  }
  if (worker.session.setup().is_dry) {
    build.note_plan();
    return {};
  }

  protocol::BuiltLibraries answer;
  std::vector<Fulfilment> results = build.compile(projects);
  for (size_t i = 0; i < results.size(); ++i) {
    Fulfilment& result = results[i];
    protocol::BuiltLibrary& built = answer.libraries.emplace_back();
    if (!result.failure) {
      ToolLink link(request, i, projects[i], build);
      result.failed_work = link.run_later_steps();
      if (!result.failed_work) built = link.finish();
    }
    if (result.failed_work) result.failure = worker.explained(*result.failed_work);
    if (result.failure) built.problem = protocol::Told::of(result.failure);
    if (!built.problem.reason.empty()) continue;
    const std::string& name = request.libraries[i].name;
    note_built(worker.session.folder(), protocol::Happening::built, name, build.commands[i], result.compiled);
    worker.note_gpus_of(name, worker.gpu_files[name] = read_gpu_files(build.commands[i], build.work()));
  }
  build.note_repairs();
  worker.note({protocol::Happening::repaired, "",
               fmt::format("the messages of {}'s libraries name source files without your folders", request.package)});
  return answer;
}

}  // namespace opsbuild
