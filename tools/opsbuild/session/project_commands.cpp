#include "session/project_commands.hpp"

#include <fmt/format.h>

#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "machine/compiler.hpp"
#include "model/op.hpp"
#include "plan/link_command.hpp"
#include "plan/project_archs.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

[[noreturn]] void leave_it(const std::string& why) {
  throw Error({why, ""});
}

// It is opsbuild's, or that compiler's C driver.
bool is_probed_compiler(const fs::path& program, const Compiler& compiler) {
  const fs::path real = resolved(program);
  const fs::path as_cxx = real.parent_path() / replace_all(real.filename(), "gcc", "g++");
  return resolved(compiler.path) == real || resolved(compiler.path) == resolved(as_cxx);
}

// `named` is the value of the -x before the source, if there is one.
std::optional<Language> language_of(const std::string& source, const std::string& named, const Invocation& command) {
  if (command.dialect() == Dialect::nvcc) {
    return named == "cu" || (named.empty() && source.ends_with(".cu")) ? std::optional(Language::cuda) : std::nullopt;
  }
  if (named == "c" || named == "c++") return named == "c" ? Language::c : Language::cxx;
  if (!named.empty() && named != "none") return std::nullopt;
  if (is_assembly_source(source)) return Language::assembly;
  if (!search("\\.(c|cc|cpp|cxx|c\\+\\+|C)$", source)) return std::nullopt;
  const bool is_c_driver = !has_text(fs::path(command.last(Role::program).value_or("")).filename().native(), "++");
  return source.ends_with(".c") && is_c_driver ? Language::c : Language::cxx;
}

std::string with_stable_name(const std::string& path, const Movable& movable) {
  const auto depth = [&](const auto& entry) {
    return is_within(path, entry.second) ? entry.second.native().size() : 0;
  };
  const auto deepest = std::ranges::max_element(movable, {}, depth);
  return deepest == movable.end() || depth(*deepest) == 0 ? path : "\n" + deepest->first + path.substr(depth(*deepest));
}

// The level goes before the project's flags, so a file that is written for one kind of CPU keeps its instructions.
Invocation with_cpu_level(const Invocation& command, const fs::path& folder, const Strings& level) {
  const Invocation expanded = expand_option_files(command, folder).invocation;
  const bool is_native = follows_this_cpu(expanded);
  const bool is_nvcc = command.dialect() == Dialect::nvcc;
  if (level.empty() || (is_nvcc && !is_native)) return command;
  Strings words = (is_native ? without_native_cpu(expanded) : command).words();
  Strings flags;
  for (const std::string& flag : level) flags.push_back(is_nvcc ? "-Xcompiler=" + flag : flag);
  words.insert(words.begin() + 1, flags.begin(), flags.end());
  return Invocation::of_command(command.dialect(), words);
}

// The compiler takes the last map that fits, so the deepest folder comes last.
Strings flags_to_hide(const Movable& movable, Dialect dialect) {
  std::multimap<size_t, std::string> by_length;
  for (const auto& [name, folder] : movable) {
    by_length.emplace(
        folder.native().size(),
        fmt::format("{}-ffile-prefix-map={}={}", dialect == Dialect::nvcc ? "-Xcompiler=" : "", folder.string(), name));
  }
  Strings flags;
  for (const auto& [length, flag] : by_length) flags.push_back(flag);
  return flags;
}

Movable only_renamable(Movable movable, const Invocation& command, const fs::path& folder) {
  const Strings own_maps = expand_option_files(command, folder).invocation.values(Role::prefix_map);
  std::erase_if(movable, [&](const auto& entry) {
    const std::string& path = entry.second.native();
    const auto maps_it = [&](const std::string& map) {
      return path.starts_with(map.substr(0, map.find('='))) || map.starts_with(path);
    };
    return !entry.second.has_relative_path() || has_text(path, "=") || std::ranges::any_of(own_maps, maps_it) ||
           (command.dialect() == Dialect::nvcc && !is_plain(path));
  });
  return movable;
}

}  // namespace

Invocation with_fixed_names(const Invocation& command, const fs::path& folder, const Movable& names) {
  return command.with(flags_to_hide(only_renamable(names, command, folder), command.dialect()));
}

bool names_torchs_headers(const Invocation& command, const fs::path& folder) {
  return std::ranges::any_of(command.values(kHeaderFolders),
                             [&](const std::string& headers) { return is_folder(folder / headers / "ATen"); });
}

ProjectStep read_step(const protocol::ProjectCommand& given, const Machine& machine, const fs::path& cuda_home) {
  const Invocation whole = Invocation::of_command(given.words).without(Role::launcher);
  const Invocation expanded = expand_option_files(whole, given.folder).invocation;
  for (const Option& option : expanded.options(Role::side_files))
    leave_it(spelled(option) + " makes files beside each object");
  const std::string program = whole.last(Role::program).value_or("");

  ProjectStep step{{}, "", Language::cuda, fs::path(given.folder) / whole.last(Role::output).value_or("")};
  std::string named_language;
  size_t inputs = 0;
  step.command = whole.rewritten([&](const Option& option) {
    // An empty word is passed over, and one that is no file is the value of an option that the table lacks.
    const bool is_file_of_its_own =
        option.role == Role::input && option.dialect == whole.dialect() && option.lead.size() == 1;
    const bool is_input =
        is_file_of_its_own && (is_file(fs::path(given.folder) / option.value) || option.value.ends_with(".o"));
    if (is_input && whole.has(Role::device_link) && option.value.ends_with(".o")) return false;
    if (is_input && !whole.has(Role::device_link) && inputs++ == 0) step.source = option.value;
    if (option.role == Role::language && (inputs == 0 || whole.dialect() == Dialect::nvcc))
      named_language = option.value;
    if (option.role == Role::language) return inputs == 0 || whole.dialect() == Dialect::nvcc;
    return !(is_input && !whole.has(Role::device_link)) &&
           !Roles{Role::output, Role::compile_only, Role::depfile}.has(option.role);
  });
  for (const std::string& input : inputs == 0 ? whole.values(Role::input) : Strings()) {
    if (language_of(input, "", whole)) leave_it(fmt::format("its source {} does not exist", input));
  }
  const std::optional<Language> language = language_of(step.source, named_language, whole);
  const bool compiles_one_file = inputs == 1 && language && whole.has({Role::compile_only, Role::device_compile});
  const bool hides_something =
      expanded.options({Role::language, Role::output}) != whole.options({Role::language, Role::output});
  if (!whole.has(Role::output) || expanded.has(Role::other_phase) || hides_something ||
      !(compiles_one_file || whole.has(Role::device_link)))
    leave_it(fmt::format("it runs {} in a way that opsbuild does not know", fs::path(program).filename().string()));
  step.language = language.value_or(Language::cuda);
  step.launcher = Invocation::of_command(given.words).values(Role::launcher);

  const fs::path found = find_program(has_text(program, "/") ? (fs::path(given.folder) / program).string() : program);
  const bool is_ours =
      whole.dialect() == Dialect::nvcc
          ? !cuda_home.empty() &&
                has_item(Paths{resolved(cuda_home / "bin/nvcc"), resolved(machine.toolkit.nvcc)}, resolved(found))
      : found.empty() ? !has_text(program, "/") && !machine.compiler.problem
                      : is_probed_compiler(found, machine.compiler);
  if (!is_ours) leave_it("it has a compiler of its own, " + program);
  return step;
}

ProjectReader::ProjectReader(const protocol::CompileExtensions& request, const Machine& machine, const Targets& targets,
                             fs::path cuda_home, const SessionSetup& setup, Author author)
    : request_(request),
      machine_(machine),
      targets_(targets),
      cuda_home_(std::move(cuda_home)),
      launcher_(setup.request.launcher),
      mends_string_abi_(setup.repairs_sources && author != Author::run_time_compiler),
      author_(author),
      root_(fs::current_path()),
      scope_(compile_variables()) {
  fs::path common = root_;
  for (const protocol::Extension& extension : request.extensions) {
    for (const protocol::ProjectCommand& given : extension.commands) {
      const std::string source = read_step(given, machine, cuda_home_).source;
      const fs::path file = tidied(fs::path(given.folder) / source);
      if (source.empty() || is_within(file, request.build_temp)) continue;
      while (common.has_relative_path() && !is_within(file, common)) common = common.parent_path();
    }
  }
  if (author != Author::build_tool && std::ranges::count(common.native(), '/') > 1) root_ = common;
  append(scope_, {request.project, machine.compiler.identity, request.is_in_place ? "in place" : ""});
}

Invocation ProjectReader::repaired(const ProjectStep& step, const fs::path& folder) {
  // Python's flags are not the project's choice, unless CFLAGS has replaced them. Its -g costs a fifth of the time.
  const Strings& pythons = request_.pythons_flags;
  const auto has_only_pythons = [&](Roles roles) {
    return step.language != Language::cuda && !pythons.empty() &&
           has_text(join(step.command.words(), " "), join(pythons, " ")) &&
           expand_option_files(step.command, folder).invocation.options(roles) ==
               Invocation(Dialect::cc, pythons).options(roles);
  };
  const bool has_only_pythons_debug_flags = has_only_pythons(Role::debug);
  Invocation command = step.command.rewritten([&](Option& option) {
    if (option.role == Role::program) {
      const fs::path found =
          find_program(has_text(option.value, "/") ? (folder / option.value).string() : option.value);
      if (found.empty())
        append_new(notes,
                   fmt::format("{} is used in place of {}, which is not installed", machine_.compiler.path.string(),
                               option.value.substr(0, option.value.find(" -"))));
      option.value = found.empty() ? machine_.compiler.path : found;
    }
    if (option.role != Role::debug || !has_only_pythons_debug_flags) return true;
    append_new(notes, "the -g that Python was built with is left out; CPPFLAGS=-g keeps it");
    return false;
  });
  if (step.language == Language::c && command.last(Role::program) == machine_.compiler.path)
    command = command.with({"-x", "c"});
  const auto change = [&](Invocation changed, const char* note) {
    if (changed != command) append_new(notes, note);
    command = std::move(changed);
  };
  if (has_only_pythons(kOverflowRules) && !command.has(Role::sanitizer))
    change(with_wrapping_pointers(command),
           "Python's -fwrapv becomes the -fno-strict-overflow of later Pythons, so that they can share objects");
  if (mends_string_abi_)
    change(with_string_abi(command, machine_.torch.cxx11_abi),
           "--repair has given the project's _GLIBCXX_USE_CXX11_ABI the value that torch has");
  change(with_cpu_level(command, folder, targets_.named_cpu_flags),
         "the project's files are compiled for the level of --cpu, unless they name a CPU of their own");
  if (step.language != Language::cuda) return command;
  const Invocation expanded = expand_option_files(command, folder).invocation;
  // nvcc's own default has PTX, which every later GPU runs.
  if (author_ == Author::build_tool && !targets_.gpus.are_named && !expanded.has(kGpuArchs)) return command;
  const Invocation usable = with_usable_archs(expanded, targets_.gpus, machine_, warnings);
  if (usable != expanded && archs_in(expanded).empty())
    append_new(notes,
               "CUDA files with no GPU architecture of their own get " + join_prose(arch_texts(archs_in(usable))));
  if (usable != expanded && !archs_in(expanded).empty() && targets_.gpus.are_named)
    append_new(notes, "the project's GPU architectures are changed to suit --arch");
  return usable == expanded ? command : usable;
}

// An installer builds in new folders each time. Their names are kept out of the object where the compiler can be told
// to, so that it serves in the next ones too. What is built in place must keep the names of the lasting folders.
Movable ProjectReader::movable_for(const Invocation& command, const fs::path& folder) const {
  Movable movable = {{"opsbuild.isolated", request_.isolated}};
  const bool is_temporary =
      !request_.is_in_place || request_.build_temp.ends_with(".build-temp");  // as setuptools names it
  // The build folder may have any name, also inside the project. setuptools names it after the Python.
  const bool is_apart = author_ == Author::build_tool || !request_.is_in_place ? request_.build_temp != root_
                                                                               : !is_within(request_.build_temp, root_);
  if (is_temporary && is_apart) movable["opsbuild.temp"] = request_.build_temp;
  if (!request_.is_in_place) {
    movable.insert({{".", root_},
                    {"opsbuild.packages", machine_.python.site_packages},
                    {"opsbuild.python", machine_.python.include_dir},
                    {"opsbuild.cuda", cuda_home_}});
    // setuptools names this one for every virtual environment, whether or not it exists.
    const fs::path headers = machine_.python.environment / "include";
    if (has_item(command.values(kHeaderFolders), headers.native())) movable["opsbuild.environment"] = headers;
  }
  return only_renamable(std::move(movable), command, folder);
}

Compile ProjectReader::compile_for(const ProjectStep& step, const fs::path& folder, const std::string& owner) {
  const Invocation command =
      step.language == Language::cuda ? without_own_phase(repaired(step, folder)) : repaired(step, folder);
  const bool is_tools = author_ == Author::build_tool;
  const bool may_use_torch = !is_tools || names_torchs_headers(command, folder);
  const Strings& own_launcher = is_tools                          ? step.launcher
                                : step.language == Language::cuda ? Strings()
                                                                  : machine_.compiler.launcher;
  Compile compile{
      .source = tidied(folder / step.source),
      .language = step.language,
      .owner = owner,
      .launcher = launcher_.empty() ? own_launcher : launcher_,
      .input = {"-c", step.source},
      .folder = folder,
      .root = root_,
      .movable = movable_for(command, folder),
      .may_include_aten = may_use_torch || step.language == Language::cuda,
      .may_raise_standard = may_use_torch && (step.language == Language::cxx || step.language == Language::cuda),
      .may_hide_lerp = may_use_torch && author_ != Author::run_time_compiler && step.language != Language::c,
      .keeps_listing = is_tools};

  if (step.language == Language::cuda)
    compile.gpu_intent.archs = archs_in(expand_option_files(step.command, folder).invocation);

  Strings key = scope_;
  if (step.language == Language::cuda) key.push_back(machine_.toolkit.identity);
  if (follows_this_cpu(expand_option_files(command, folder).invocation)) append(key, machine_.cpu.features);
  // The build folder may have another name, but ".." must lead to the same part of the project.
  if (compile.movable.contains("opsbuild.temp") && is_within(request_.build_temp, root_))
    key.push_back(fs::path(request_.build_temp).parent_path().lexically_relative(root_));
  // Pythons differ in their warnings, which change no object unless they can fail a compile.
  const bool may_refuse = std::ranges::any_of(expand_option_files(command, folder).invocation.options(Role::warning),
                                              [](const Option& option) { return has_text(spelled(option), "error"); });
  const auto name_stably = [&](Option& option) {
    if (option.role == Role::warning) return may_refuse;
    if (Roles{kSearchFolders, kForcedFiles, Role::option_file, Role::input, Role::program}.has(option.role))
      option.value = with_stable_name(option.value, compile.movable);
    return true;
  };
  // They also differ in where they put their rule for overflow, which matters only beside other such rules.
  const Invocation named = command.with({folder, step.source}).rewritten(name_stably);
  const bool is_whole = !command.has(Role::option_file);
  append(key, (is_whole ? named.without(kOverflowRules) : named).words());
  for (const Option& rule : command.options(kOverflowRules)) key.push_back(spelled(rule));
  compile.object = object_name(compile.source, key);

  compile.command = command.with(flags_to_hide(compile.movable, command.dialect()));
  if (!compile.movable.empty()) {
    append_new(notes, fmt::format("{} in __FILE__ and debug information, so that the cache works from any folder",
                                  compile.movable.contains(".") ? "the project's folder is written as `.`"
                                                                : "some folders outside the project get fixed names"));
  }
  compile.argv = with_absolute_paths(compile.command, folder)
                     .with({"-c", compile.source, "-o", compile.object, "-MD", "-MF", compile.object + ".d"})
                     .words();
  return compile;
}

Commands ProjectReader::read(const protocol::Extension& extension, Strings& outputs) {
  Commands commands;
  std::optional<Invocation> device_link;
  for (const protocol::ProjectCommand& given : extension.commands) {
    const ProjectStep step = read_step(given, machine_, cuda_home_);
    if (step.source.empty()) device_link = with_absolute_paths(repaired(step, given.folder), given.folder);
    if (!step.source.empty()) commands.compiles.push_back(compile_for(step, given.folder, extension.name));
    outputs.push_back(step.source.empty() ? "" : commands.compiles.back().object);
  }
  if (device_link) write_device_link(*device_link, machine_.toolkit, commands, links);
  std::ranges::replace(outputs, "", commands.device_object);
  return commands;
}

}  // namespace opsbuild
