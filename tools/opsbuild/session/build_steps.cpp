#include "session/build_steps.hpp"

#include <fmt/format.h>

#include "build/staging.hpp"
#include "compile/memory.hpp"
#include "compile/turns.hpp"
#include "experiment/attempt.hpp"
#include "experiment/failed_step.hpp"
#include "invocation/depfile.hpp"
#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "session/build_tree.hpp"
#include "session/extensions.hpp"
#include "session/project_build.hpp"
#include "session/wheel_needs.hpp"
#include "support/console.hpp"
#include "support/signals.hpp"

namespace opsbuild {
namespace {

using protocol::Happening;

// CMake keeps folders in files of options, where the cache could not tell that they have only moved.
Invocation spelled_out(const Strings& words, const fs::path& folder) {
  Invocation command = expand_option_files(Invocation::of_command(words), folder).invocation;
  if (!command.has({Role::compile_only, Role::device_compile}) || command.has(Role::output)) return command;
  return command.with({"-o", source_of(command).filename().replace_extension(".o")});
}

// Such a name means something else in each process.
bool names_a_stream(const Strings& words) {
  const Strings files = Invocation::of_command(words).values(
      {Role::input, Role::other, Role::output, Role::depfile, Role::option_file, kForcedFiles});
  return std::ranges::any_of(files, [](const std::string& file) {
    return file == "-" || is_within(file, "/proc") || (is_within(file, "/dev") && !is_within(file, "/dev/shm"));
  });
}

// Call `serve` once.
class StepServer {
 public:
  StepServer(const protocol::BuildStep& step, Worker& worker, const Connection& front)
      : step_(step),
        worker_(worker),
        front_(front),
        folder_(fs::current_path()),
        command_(spelled_out(step.words, folder_)),
        tree_(find_build_tree(step, folder_ / source_of(command_))),
        targets_(choose_targets(worker.session.setup().request.targets, worker.machine())) {}

  protocol::StepWords serve() {
    const auto is_a_file = [&](const std::string& input) { return is_file(input); };
    if ((command_.has(Role::other_phase) && !only_lists_headers(command_)) ||
        std::ranges::none_of(command_.values(Role::input), is_a_file) || names_a_stream(step_.words)) {
      throw Error({"it only asks the compiler something", ""});
    }
    count({.planned = is_first_of("counted") ? count_planned_files(step_, worker_.machine()) : 0});
    fs::current_path(tree_.root);

    protocol::CompileExtensions request{
        tree_.name, step_.build_folder, current_package().isolated, keeps_its_paths(), {}, {}};
    if (is_for_the_cache()) request.extensions = {{tree_.name, {{command_.words(), folder_}}, {}}};
    ProjectBuild build(request, worker_.machine(), targets_, worker_.session.cuda_home(), worker_, Author::build_tool,
                       [&](const std::string&, const FileCounts& counts) {
                         if (counts.compiled + counts.cached > 0)
                           count({.compiled = counts.compiled, .cached = counts.cached});
                       });
    if (worker_.session.setup().is_dry) return stop_dry_run(build);
    const std::string output = request.extensions.empty() ? run_where_it_is(build) : compile(build);
    build.note_repairs();
    return {{}, output};
  }

 private:
  void count(const FileCounts& counts) const {
    note_counts(worker_.session.folder(), tree_.name, counts, build_tool_name(step_.tool));
  }

  // For what is done once in each run of the build tool.
  bool is_first_of(const char* what) const {
    return fs::create_directory(worker_.session.folder() / fmt::format("{}-{}", what, step_.tool_process));
  }

  bool has_a_source() const {
    return std::ranges::any_of(command_.values(Role::input), [](const std::string& file) {
      return search("\\.(c|cc|cpp|cxx|c\\+\\+|C|cu|hxx|hpp|h)$", file).has_value();
    });
  }

  // Outside an installer the sources stay where they are, and a debugger or the program itself may look for them.
  bool keeps_its_paths() const {
    const protocol::PackageBuild package = current_package();
    if (!package.name.empty()) return package.is_in_place;
    return makes_debug_information(command_) ||
           (has_a_source() && has_text(try_read_file(folder_ / source_of(command_)).value_or(""), "__FILE__"));
  }

  bool is_for_the_cache() const {
    try {
      return !read_step({command_.words(), folder_}, worker_.machine(), worker_.session.cuda_home()).source.empty();
    } catch (const Error& error) {
      if (command_.has(Role::side_files) || (has_a_source() && has_text(error.problem().cause, "of its own"))) {
        worker_.note(
            {Happening::left, "",
             fmt::format("some files of `{}` were not cached, because {}", tree_.name, error.problem().cause)});
      }
      return false;
    }
  }

  protocol::StepWords stop_dry_run(ProjectBuild& build) const {
    if (build.commands.empty()) {
      const Json plan = {{"name", tree_.name},
                         {"abi", "torch"},
                         {"gpu_archs", Strings()},
                         {"commands", std::vector{repaired(build).words()}}};
      worker_.note({Happening::planned, "", stored_text(plan)});
    }
    build.note_plan();
    worker_.note({Happening::unplanned, "", fmt::format("the later steps of {}", build_tool_name(step_.tool))});
    return {{find_program("false")}, "opsbuild: this is a dry run, so the build stops here\n"};
  }

  bool run_in_front(const Strings& words) const {
    front_.send(stored_text(protocol::StepWords{words}));
    const std::optional<std::string> answer = front_.receive();
    if (!answer) throw Interrupted();
    return parse_json(*answer) == true;
  }

  CompilerTurn wait_for_turn() const {
    const Resources& resources = worker_.machine().resources;
    const bool is_heavy =
        has_a_source() && (command_.dialect() == Dialect::nvcc || names_torchs_headers(command_, folder_));
    return {{worker_.session.folder() / kTurnsFolder, most_jobs(resources, worker_.session.setup().build.jobs),
             memory_for_compilers(resources)},
            // Its headers are not lean, and nobody watches it.
            {2 * first_guess_bytes(is_heavy), "", compilers_at_once(command_, resources.cores)}};
  }

  Project project() const { return {{.defined_by = DefinedBy::project_file, .file = tree_.description}, tree_.root}; }

  // Only the first failure is looked into, since the tool stops there.
  void note_failure(const std::string& what, const std::function<Problem()>& explain) const {
    if (!is_first_of("failed")) return;
    const std::string name = fs::path(what).filename();
    worker_.note(
        {.what = Happening::failed, .name = name, .problem = protocol::Told::of(explain()), .package = tree_.name});
  }

  void warn_of_own_flags(const std::string& reason) const {
    note_warning(worker_.session.folder(),
                 {fmt::format("part of `{}` was built with the project's own flags, because with opsbuild's: {}",
                              tree_.name, reason),
                  "the build is whole, but --arch and --cpu may not have had their effect"});
    worker_.note({Happening::left, "", fmt::format("part of the build of `{}` ran as it would have", tree_.name)});
  }

  // Returns what the compiler has printed.
  std::string compile(ProjectBuild& build) const {
    const Fulfilment result = build.compile({project()}).at(0);
    const Compile& compile = build.commands[0].compiles.at(0);
    if (!result.failure) {
      deliver(build.place().made.at(compile.object), build.work() / compile.object);
      if (worker_.session.setup().adds_wheels)
        note_facts_for_wheel(tree_.name, build.commands[0], build.place(), worker_);
      const std::string& output = build.place().made.at(compile.object).output;
      return output.empty() ? "" : output + "\n";
    }
    const CompilerTurn turn = wait_for_turn();
    if (run_in_front(step_.words)) {
      warn_of_own_flags(result.failure->cause);
      count({.compiled = 1});
      return "";
    }
    note_failure(compile.source, [&] {
      const std::optional<FailedWork>& work = result.failed_work;
      return work ? worker_.explained_compile(*work, folder_) : result.failure.value_or(Problem());
    });
    return "";
  }

  void deliver(const Made& made, const fs::path& object) const {
    if (const std::optional<DepfileRequest> wanted = depfile_request(command_)) {
      Strings read = made.listing;
      if (!wanted->lists_system_headers)
        std::erase_if(read, [&](const std::string& file) { return made.inputs.system.contains(tidied(file)); });
      write_file(folder_ / wanted->file, depfile_text(*wanted, read));
    }
    replace_file(folder_ / command_.last(Role::output).value_or(""), without_process_ids(read_file(object)));
  }

  // A link's file of options may be too long for a command line, so it is opened only where it holds a flag to repair.
  Invocation repaired(ProjectBuild& build) const {
    const Invocation own = Invocation::of_command(step_.words);
    const Language language = own.dialect() == Dialect::nvcc ? Language::cuda : Language::cxx;
    const bool makes_code = has_a_source() || language == Language::cuda || follows_this_cpu(command_);
    return makes_code ? build.reader().repaired({own.without(Role::launcher), "", language, {}}, folder_) : own;
  }

  std::string run_where_it_is(ProjectBuild& build) const {
    const Torch& torch = worker_.machine().torch;
    Invocation command = repaired(build);
    build.warnings = build.reader().warnings;
    const bool is_repaired = command != Invocation::of_command(step_.words).without(Role::launcher);
    if (!is_repaired) command = Invocation::of_command(step_.words);
    const CompilerTurn turn = wait_for_turn();
    bool is_made = run_in_front(command.words());
    const std::optional<Option> old = older_standard(command_, torch.lowest_standard);
    if (!is_made && old && has_a_source() && names_torchs_headers(command_, folder_)) {
      command = with_standard(expand_option_files(command, folder_).invocation, torch.standard());
      is_made = run_in_front(command.words());
      build.warnings.push_back(old_standard_warning(spelled(*old), torch));
    }
    if (!is_made && is_repaired && (is_made = run_in_front(step_.words))) warn_of_own_flags("it failed");
    if (only_lists_headers(command_)) return "";  // FindCUDA does so before each compile, with the compile's flags
    const fs::path output = folder_ / command_.last(Role::output).value_or("a.out");
    if (!is_made) note_failure(output, [&] { return explain_again(command.words()); });
    if (is_made && has_a_source()) count({.compiled = 1});
    if (is_made && has_a_source() && worker_.session.setup().adds_wheels)
      note_flags_for_wheel(tree_.name, command, build.work(), worker_);
    if (is_made && command_.has(Role::shared)) note_library(output);
    return "";
  }

  Problem explain_again(const Strings& words) const {
    const Outcome outcome = run({words, folder_, {{"LC_ALL", "C"}}, 0});
    if (outcome.ok()) return {"it has passed when it was repeated with no change", "build again"};
    const Stage stage = command_.has(Role::device_link) ? Stage::device_link
                        : has_a_source()                ? Stage::compile
                                                        : Stage::link;
    return worker_.explained(
        describe_step({stage, words, outcome.output + "\n" + outcome.ending(), folder_, project()}, worker_.machine()));
  }

  void note_library(const fs::path& library) const {
    const std::string torch = worker_.machine().torch.root;
    const auto is_in_torch = [&](const std::string& path) {
      return is_within(resolved(folder_ / path), resolved(torch));
    };
    if (std::ranges::any_of(command_.values({Role::input, Role::library_folder}), is_in_torch))
      add_torch_note({library}, worker_);
    worker_.note({.what = Happening::made, .name = tidied(library), .text = tree_.root, .package = tree_.name});
  }

  const protocol::BuildStep& step_;
  Worker& worker_;
  const Connection& front_;
  const fs::path folder_;
  const Invocation command_;
  const BuildTree tree_;
  const Targets targets_;
};

}  // namespace

protocol::StepWords serve_build_step(const protocol::BuildStep& step, Worker& worker, const Connection& front) {
  be_quiet();  // the build tool has progress lines of its own
  return StepServer(step, worker, front).serve();
}

}  // namespace opsbuild
