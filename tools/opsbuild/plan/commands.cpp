#include "plan/commands.hpp"

#include <fmt/format.h>

#include <set>

#include "invocation/meaning.hpp"
#include "plan/link_command.hpp"
#include "plan/project_archs.hpp"
#include "support/hash.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// "NAME=value" as the line that -D stands for.
std::string define_line(const std::string& define) {
  const size_t equals = define.find('=');
  if (equals == std::string::npos) return fmt::format("#define {} 1\n", define);
  return fmt::format("#define {} {}/**/\n", define.substr(0, equals), define.substr(equals + 1) + " ");
}

// Writes the compile commands of one op into its OpPlan.
//
// The op's ABI and architectures must have been decided, and all that it names must be in the context's `libraries`.
// Call `write` once. Files and links that the commands expect in their folder are added to the Plan, under names made
// from their content, so that two ops which need the same one share it. It reads no file and runs nothing.
class CompileWriter {
 public:
  CompileWriter(OpPlan& op, Plan& plan, const PlanContext& context)
      : op_(op),
        plan_(plan),
        machine_(context.machine),
        context_(context),
        cuda_(!op.archs.empty()),
        is_call_(op.op.is_call()),
        settings_(op.settings()) {}

  // `joined` are the sources to compile as one file.
  void write(const Strings& joined) {
    std::map<std::string, Groups> groups_of;
    for (const Group& group : settings_.groups) {
      for (const std::string& source : group.settings.sources) append_new(groups_of[source], &group);
    }
    Settings shared = settings_;
    shared.sources = shared.c_sources = shared.exclude = shared.as_typed = shared.as_found = {};
    shared.groups.clear();
    if (can_run_in_calls_folder()) {
      folder_ = op_.op.call.folder;
      shared.cxx_flags = op_.op.call.cxx_flags;
      shared.nvcc_flags = op_.op.call.nvcc_flags;
    }
    std::map<Groups, Compilers> commands = {{{}, commands_for(shared, op_.archs)}};
    op_.cpu_flags = cpu_flags_of(commands.at({}));
    if (!joined.empty()) add_joined(joined, commands.at({}).at(Language::cxx));

    const std::set<std::string> c_sources(settings_.c_sources.begin(), settings_.c_sources.end());
    for (const std::string& source : settings_.sources) {
      const Groups& groups = groups_of[source];
      if (!commands.contains(groups)) commands[groups] = commands_in(groups, shared);
      const Language language = is_cuda_source(source)       ? Language::cuda
                                : is_assembly_source(source) ? Language::assembly
                                : c_sources.contains(source) ? Language::c
                                                             : Language::cxx;
      if (has_item(joined, source)) continue;
      add_source(source, language, commands[groups].at(language));
      if (language == Language::cuda) op_.compiles.back().gpu_intent = intent_of(groups);
    }
    if (op_.has_gpu_code()) note_served_gpus();
  }

 private:
  using Compilers = std::map<Language, Invocation>;  // each without its source and its outputs
  using Groups = std::vector<const Group*>;          // a file gets the flags and the architectures of all that it is in

  // Empty if none of the groups lists its architectures.
  Archs listed_archs(const Groups& groups) const {
    Archs own;
    for (const Group* group : groups) append(own, group->archs.empty() ? op_.archs : group->archs);
    const bool has_own = std::ranges::any_of(groups, [](const Group* group) { return !group->archs.empty(); });
    return has_own ? normalized(own) : Archs();
  }

  Archs archs_of(const Groups& groups) const {
    const Archs own = listed_archs(groups);
    if (own.empty()) return op_.archs;
    const Archs archs = archs_of_group(own, op_.archs, machine_);
    return archs.empty() ? Archs{lowest_arch_of_group(own, machine_)} : archs;
  }

  GpuIntent intent_of(const Groups& groups) const {
    if (groups.empty() || std::ranges::any_of(groups, [](const Group* group) { return group->archs.empty(); }))
      return {GpuScope::every_gpu};
    const Archs own = listed_archs(groups);
    return {GpuScope::listed, own, archs_of_group(own, op_.archs, machine_).empty()};
  }

  Compilers commands_in(const Groups& groups, Settings settings) {
    for (const Group* group : groups) settings = merged(settings, group->settings);
    Compilers commands = commands_for(settings, archs_of(groups));
    // With run-time dispatch, a group is how code for one kind of CPU gets its flags.
    for (const std::string& flag : op_.op.runtime_dispatch ? Strings() : cpu_flags_of(commands)) {
      append_new(op_.cpu_flags, flag);
    }
    return commands;
  }

  void note_served_gpus() {
    const GpuTargets& targets = context_.targets.gpus;
    op_.served = planned_gpus(op_, machine_.torch.cuda, op_.archs);
    if (op_.served.archs.empty()) return;  // nvcc decides, as for -arch=native
    for (const Arch& target : targets.are_guessed || (is_call_ && !targets.are_named) ? Archs() : op_.archs) {
      if (op_.served.has(target.number, machine_.torch.cuda)) {
        if (targets.are_named && !is_call_) op_.required.push_back(target);
        continue;
      }
      append_new(plan_.warnings,
                 {fmt::format("`{}` has no code for GPU architecture {}, because its files are written for others",
                              op_.op.name, target.capability()),
                  fmt::format("it is built for {}", join_prose(arch_texts(op_.served.archs))), Kind::arch_below_op});
    }
  }

  // Relative paths in a call's flags and variables are meant from there. But a path that nvcc's inner shell would
  // misread must go through a link, which lies in the work folder. torch itself cannot build such a call.
  bool can_run_in_calls_folder() const {
    if (op_.op.call.folder.empty() || !op_.op.has_cuda_sources()) return !op_.op.call.folder.empty();
    Paths paths = system_includes();
    const Strings named = Invocation(Dialect::nvcc, settings_.nvcc_flags)
                              .values({kSearchFolders, kForcedFiles, Role::option_file, Role::host_compiler});
    for (const Strings& more : {settings_.sources, settings_.include_dirs, named})
      paths.insert(paths.end(), more.begin(), more.end());
    const auto nvcc_reads_it = [](const fs::path& path) {
      return path.native().find_first_of("\"$`\\\n") == std::string::npos && path.extension() != ".cuh";
    };
    return is_plain(op_.op.extension_name() + machine_.toolkit.nvcc.native() +
                    machine_.toolkit.host_compiler.native()) &&
           std::ranges::all_of(paths, nvcc_reads_it);
  }

  std::string for_nvcc(const fs::path& path) { return folder_.empty() ? plan_.links.of(path) : path.native(); }

  Compilers commands_for(const Settings& settings, const Archs& archs) {
    Strings c_flags = {"-x", "c"};
    append(c_flags, settings.c_flags);
    return {{Language::cxx, host_command(settings, Language::cxx, settings.cxx_flags)},
            {Language::c, host_command(settings, Language::c, c_flags)},
            {Language::assembly,
             host_command(settings, Language::assembly, is_call_ ? settings.cxx_flags : settings.c_flags)},
            {Language::cuda, cuda_ ? nvcc_command(settings, archs) : Invocation()}};
  }

  Strings defines(const Settings& settings) const {
    const Torch& torch = machine_.torch;
    Strings list = {"TORCH_API_INCLUDE_EXTENSION_H"};
    if (!is_call_ || !torch.cxx11_abi || older(torch.version, "2.7"))  // torch itself passed it until then
      list.push_back(fmt::format("_GLIBCXX_USE_CXX11_ABI={:d}", torch.cxx11_abi));
    list.push_back("TORCH_EXTENSION_NAME=" + op_.op.extension_name());
    if (op_.abi == Abi::stable) {
      const Version lowest(op_.op.min_torch);
      list.push_back(fmt::format("TORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000", lowest.first(), lowest.second()));
    } else {
      append(list, torch.pybind_defines);
    }
    for (const std::string& own : settings.defines) {
      std::erase_if(list, [&](const std::string& ours) { return macro_name(ours) == macro_name(own); });
    }
    append(list, settings.defines);
    return list;
  }

  Paths system_includes() const {
    Paths folders = machine_.torch.include_dirs;
    const bool has_python = op_.abi != Abi::stable || uses_limited_python_api(settings_);
    if (has_python && machine_.python.has_headers) folders.push_back(machine_.python.include_dir);
    // These come before the toolkit's, which may have the headers of another release.
    for (const std::string& name : settings_.dependencies) {
      for (const fs::path& folder : context_.libraries.packages.at(name).include_dirs) append_new(folders, folder);
    }
    for (const std::string& name : settings_.libraries) {
      const LinkedLibrary& library = context_.libraries.linked.at(library_query(name, settings_.link_flags));
      for (const fs::path& folder : library.include_dirs) append_new(folders, folder);
    }
    if (!cuda_) return folders;
    append(folders, machine_.toolkit.include_dirs);
    append(folders, machine_.toolkit.extra_include_dirs);
    for (const fs::path& wheel : machine_.torch.nvidia_dirs) {
      if (borrows_headers_from(wheel)) append_new(folders, wheel / "include");
    }
    return folders;
  }

  // The wheels that torch uses have the headers of the libraries that a toolkit lacks: cuBLAS and cuSPARSE, which ATen
  // includes, or one that the op links. They would hide the headers of a toolkit that lies among the system's files.
  bool borrows_headers_from(const fs::path& wheel) const {
    if (!machine_.toolkit.has_math_headers) return true;
    return !machine_.toolkit.include_dirs.empty() && std::ranges::any_of(settings_.libraries, [&](const auto& name) {
      return is_within(context_.libraries.linked.at(library_query(name, settings_.link_flags)).file, wheel);
    });
  }

  std::string standard() const { return fmt::format("-std=c++{}", machine_.torch.standard()); }

  Invocation host_command(const Settings& settings, Language language, const Strings& own_flags) const {
    const Compiler& compiler = machine_.compiler;
    Strings argv = {compiler.path};
    append(argv, compiler.arguments);
    if (language == Language::cxx) argv.push_back(standard());
    if (!is_call_) argv.emplace_back("-O2");
    argv.emplace_back("-fPIC");
    if (context_.targets.extras.line_information) argv.emplace_back("-g");
    for (const std::string& define : defines(settings)) argv.push_back("-D" + define);
    for (const std::string& folder : settings.include_dirs) argv.push_back("-I" + folder);
    for (const fs::path& folder : system_includes()) append(argv, {"-isystem", folder});
    const Strings& machine_flags = is_call_                  ? context_.targets.named_cpu_flags
                                   : op_.op.runtime_dispatch ? compiler.cxx_flags
                                                             : context_.targets.cxx_flags;
    append(argv, language == Language::cxx ? machine_flags : instruction_set_flags({Dialect::cc, machine_flags}));
    return Invocation::of_command(Dialect::cc, argv).with(own_flags);
  }

  Strings usual_nvcc_flags(const Settings& settings, const Invocation& own) {
    Strings argv = {"-Xcompiler=-fPIC"};
    if (!is_call_ && machine_.toolkit.host_compiler == machine_.compiler.path) {
      for (const std::string& argument : machine_.compiler.arguments) argv.push_back("-Xcompiler=" + argument);
    }
    // nvcc warns about an option that is given twice.
    const auto has_own = [&](Role role) {
      return std::ranges::count(own.options(role), Dialect::nvcc, &Option::dialect) > 0;
    };
    if (!has_own(Role::standard)) argv.push_back(standard());
    if (!is_call_ && !has_own(Role::optimization)) argv.emplace_back("-O2");
    if (context_.targets.extras.line_information)
      append(argv, has_own(Role::debug) ? Strings{"-g"} : Strings{"-g", "-lineinfo"});
    if (context_.targets.extras.kernel_usage) argv.emplace_back("--resource-usage");
    append(argv, {"--expt-relaxed-constexpr", "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__",
                  "-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__"});
    std::string awkward_defines;  // nvcc would split or expand them
    for (const std::string& define : defines(settings)) {
      if (is_plain(define)) argv.push_back("-D" + define);
      if (!is_plain(define)) awkward_defines += define_line(define);
    }
    if (!awkward_defines.empty()) {
      const std::string header = "defines-" + hash_text(awkward_defines).substr(0, 16) + ".h";
      plan_.files[header] = awkward_defines;
      append(argv, {"-include", header});
    }
    for (const std::string& folder : settings.include_dirs) argv.push_back("-I" + for_nvcc(folder));
    for (const fs::path& folder : system_includes()) append(argv, {"-isystem", for_nvcc(folder)});
    return argv;
  }

  Invocation nvcc_command(const Settings& settings, const Archs& archs) {
    const Invocation own = without_own_phase({Dialect::nvcc, settings.nvcc_flags}).rewritten([&](Option& option) {
      if (option.value.starts_with('/')) option.value = for_nvcc(option.value);
      return true;
    });
    const Invocation start = nvcc_with_host(machine_.toolkit, own, plan_.links).with(usual_nvcc_flags(settings, own));
    if (!is_call_) {
      // A compile cannot have -dlto beside -gencode, and asks for that form of code by name.
      Strings flags;
      for (const GpuCode& code :
           codes_of(archs, own.has(Role::link_time_code) ? CodeForm::link_time : CodeForm::machine))
        flags.push_back(code.flag());
      return start.with(flags).with(own.without(Role::link_time_code).words());
    }
    GpuTargets targets = context_.targets.gpus;
    targets.archs = archs;
    return start.with(with_usable_archs(own, targets, machine_, plan_.warnings).words());
  }

  static Strings cpu_flags_of(const Compilers& commands) {
    Strings flags;
    for (const auto& [language, command] : commands) {
      const Strings own = instruction_set_flags(command);
      if (language == Language::cxx ||
          !std::ranges::all_of(own, [&](const std::string& flag) { return has_item(flags, flag); }))
        append(flags, own);
    }
    return flags;
  }

  std::string add_wrapper(const fs::path& source) {
    std::string name = "source-" + hash_text(source.native()).substr(0, 16) + ".cu";
    plan_.files[name] = fmt::format("#include \"{}\"\n", plan_.links.of(source));
    return name;
  }

  void add_source(const std::string& source, Language language, Invocation command) {
    const fs::path path = source;
    if (language != Language::cuda || !folder_.empty())
      return add_compile({.source = source, .language = language}, command, source);
    // Reached through a link of its own, the file no longer finds the headers beside it.
    if (!is_plain(path.filename().native())) command = command.with({"-I" + plan_.links.of(path.parent_path())});
    // Without a seed, nvcc puts its process id into the object.
    if (machine_.toolkit.takes_seed && !is_call_)
      command = command.with({"-frandom-seed=s" + hash_text(path.lexically_relative(op_.op.root).native())});
    const bool nvcc_takes_it = source.ends_with(".cu") && is_plain(source);
    add_compile({.source = source, .language = language}, command, nvcc_takes_it ? source : add_wrapper(path));
  }

  void add_joined(const Strings& sources, const Invocation& command) {
    const std::string& text = op_.op.joined.text;
    const std::string name = "joined-" + hash_text(text).substr(0, 16) + ".cpp";
    plan_.files[name] = text;
    add_compile({sources.front(), sources}, command.with({"-iquote", op_.op.root, "-Wno-deprecated", "-Wfatal-errors"}),
                name);
  }

  Movable movable_folders() const {
    Movable roots = op_.op.linked_folders;
    roots.insert({{"opsbuild.env", machine_.python.environment},
                  {"opsbuild.packages", machine_.python.site_packages},
                  {"opsbuild.python", machine_.python.include_dir},
                  {"opsbuild.torch", machine_.torch.root},
                  {"opsbuild.cuda", machine_.toolkit.home}});
    std::erase_if(roots, [](const auto& root) { return root.second.empty(); });
    return roots;
  }

  // The sources and the environment are then reached through links, so the object is the same from any folder.
  void hide_paths(Compile& compile) {
    const Movable roots = movable_folders();
    compile.command = compile.command.rewritten([&](Option& option) {
      if (Roles{kSearchFolders, Role::forced_header}.has(option.role))
        option.value = plan_.links.through(roots, option.value);
      return true;
    });
    const std::string file = plan_.links.through(roots, compile.input.back());
    compile.input = {"-c", file};
    // nvcc follows links, and hashes the real path of its source into names. So its source is one that never moves.
    if (machine_.toolkit.takes_seed && compile.language == Language::cuda)
      compile.input = {"-include", file, "-x", "cu", "-c", "/dev/null"};
  }

  void add_compile(Compile compile, const Invocation& command, const std::string& file) {
    const bool is_cuda = compile.language == Language::cuda;
    compile.command = command;
    compile.input = {"-c", file};
    compile.argv = command.with(compile.input).words();
    Strings key = {machine_.compiler.identity};
    if (is_cuda) key.push_back(machine_.toolkit.identity);
    if (follows_this_cpu({Dialect::cc, op_.cpu_flags})) append(key, machine_.cpu.features);
    if (!folder_.empty()) key.push_back(folder_);
    append(key, compile.argv);
    compile.object = object_name(compile.source, key);
    append(compile.argv, {"-o", compile.object, "-MD", "-MF", compile.object + ".d"});

    compile.owner = op_.op.name;
    compile.launcher = context_.launcher.empty() && !is_cuda ? machine_.compiler.launcher : context_.launcher;
    compile.folder = folder_;
    compile.root = op_.op.root;
    compile.may_include_aten = op_.abi != Abi::stable;
    compile.may_raise_standard = is_call_;
    // A debugger needs paths that outlast the build, and a call's code may open a file beside __FILE__.
    if (!is_call_ && !makes_debug_information(command)) hide_paths(compile);
    op_.compiles.push_back(std::move(compile));
  }

  OpPlan& op_;
  Plan& plan_;
  const Machine& machine_;
  const PlanContext& context_;
  bool cuda_;
  bool is_call_;
  Settings settings_;
  fs::path folder_;  // where the compilers run; empty for the work folder
};

void write_all(const Strings& joined, OpPlan& op, Plan& plan, const PlanContext& context) {
  CompileWriter(op, plan, context).write(joined);
  write_links(op, plan, context);
  const Machine& machine = context.machine;
  Strings recipe = op.link;  // its objects are named by their own commands
  append(recipe, {machine.torch.version, machine.torch.build_id, entry_hash(op.op), op.op.check,
                  op.abi == Abi::stable ? "" : Version(machine.python.version).two_parts() + machine.python.abiflags});
  if (op.op.is_call()) append(recipe, {machine.compiler.torchs_choice, op.op.call.search_key});
  // Other targets may give a group the same command, which then counts for other GPUs.
  if (std::ranges::any_of(op.compiles, [](const Compile& compile) { return !compile.gpu_intent.archs.empty(); }))
    append(recipe, arch_texts(op.served.archs));
  for (const auto& [key, value] : op.op.needs) append(recipe, {key, value});
  for (const auto& [name, content] : op.op.attachments) append(recipe, {name, content});
  op.recipe = hash_words(recipe);
}

}  // namespace

void write_commands(OpPlan& op, Plan& plan, const PlanContext& context) {
  const Strings& joined = op.op.joined.sources;
  const std::shared_ptr<OpPlan> separately = joined.empty() ? nullptr : std::make_shared<OpPlan>(op);
  write_all(joined, op, plan, context);
  if (!separately) return;
  write_all({}, *separately, plan, context);
  separately->recipe = op.recipe;
  op.compiled_separately = separately;
}

}  // namespace opsbuild
