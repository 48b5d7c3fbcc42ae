#include "plan/commands.hpp"

#include <fmt/format.h>

#include <set>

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
        adds_flags_(op.op.product == Product::library),
        settings_(op.settings()) {}

  // `joined` are the sources to compile as one file.
  void write(const Strings& joined) {
    if (!adds_flags_) op_.movable_folders = movable_folders();
    std::map<std::string, Groups> groups_of;
    for (const Group& group : settings_.groups) {
      for (const std::string& source : group.settings.sources) append_new(groups_of[source], &group);
    }
    Settings shared = settings_;
    shared.sources = shared.c_sources = shared.exclude = shared.as_typed = shared.as_found = {};
    shared.groups.clear();
    std::map<Groups, Commands> commands = {{{}, commands_for(shared, op_.archs)}};
    op_.cpu_flags = cpu_flags_of(commands.at({}), shared);
    if (!joined.empty()) add_joined(joined, commands.at({}).at(Language::cxx));

    const std::set<std::string> c_sources(settings_.c_sources.begin(), settings_.c_sources.end());
    Archs built;
    for (const std::string& source : settings_.sources) {
      const Groups& groups = groups_of[source];
      if (!commands.contains(groups)) commands[groups] = commands_in(groups, shared);
      const Language language = is_cuda_source(source)       ? Language::cuda
                                : is_assembly_source(source) ? Language::assembly
                                : c_sources.contains(source) ? Language::c
                                                             : Language::cxx;
      if (!has_item(joined, source)) add_source(source, language, commands[groups].at(language));
      if (language == Language::cuda) append(built, archs_in(groups));
    }
    if (!built.empty()) take_archs_as_built(normalized(built));
  }

 private:
  using Commands = std::map<Language, Strings>;  // each without its source and its outputs
  using Groups = std::vector<const Group*>;      // a file gets the flags and the architectures of all that it is in

  Archs archs_in(const Groups& groups) const {
    Archs own;
    for (const Group* group : groups) append(own, group->archs.empty() ? op_.archs : group->archs);
    const bool has_own = std::ranges::any_of(groups, [](const Group* group) { return !group->archs.empty(); });
    return has_own ? archs_of_group(normalized(own), op_.archs, machine_) : op_.archs;
  }

  Commands commands_in(const Groups& groups, Settings settings) {
    for (const Group* group : groups) settings = merged(settings, group->settings);
    Commands commands = commands_for(settings, archs_in(groups));
    // With run-time dispatch, a group is how code for one kind of CPU gets its flags.
    for (const std::string& flag : op_.op.runtime_dispatch ? Strings() : cpu_flags_of(commands, settings)) {
      append_new(op_.cpu_flags, flag);
    }
    return commands;
  }

  // A record must claim only the GPUs that the library has code for.
  void take_archs_as_built(const Archs& built) {
    for (const Arch& target : op_.archs) {
      const auto serves_it = [&](const Arch& arch) {
        return arch.cubin_runs_on(target.number, machine_.torch.cuda) || arch.ptx_runs_on(target.number);
      };
      if (std::ranges::any_of(built, serves_it) || context_.targets.gpus.are_guessed) continue;
      append_new(plan_.warnings,
                 {fmt::format("`{}` has no code for GPU architecture {}, because none of its files is written for that",
                              op_.op.name, target.capability()),
                  fmt::format("it is built for {}", join_prose(arch_texts(built))), Kind::arch_below_op});
    }
    op_.archs = built;
  }

  Commands commands_for(Settings settings, const Archs& archs) {
    if (!op_.op.jit_name.empty() || op_.op.origin.defined_by == DefinedBy::project_file) drop_old_standard(settings);
    Strings c_flags = {"-x", "c"};
    append(c_flags, settings.c_flags);
    const Strings c = host_command(settings, Language::c, c_flags);
    return {{Language::cxx, host_command(settings, Language::cxx, settings.cxx_flags)},
            {Language::c, c},
            {Language::assembly, host_command(settings, Language::assembly, settings.c_flags)},
            {Language::cuda, cuda_ ? nvcc_command(settings, archs) : Strings()}};
  }

  // For flags that are another project's. Those of a served op must stay as the program's call has them.
  void drop_old_standard(Settings& settings) {
    for (Strings* flags : {&settings.cxx_flags, &settings.nvcc_flags}) {
      for (const std::string& flag : Strings(*flags)) {
        if (!is_older_standard(flag, machine_.torch.lowest_standard)) continue;
        append_new(plan_.warnings, old_standard_warning(flag, machine_.torch));
        std::erase(*flags, flag);
      }
    }
  }

  Strings defines(const Settings& settings) const {
    Strings list = {"TORCH_API_INCLUDE_EXTENSION_H",
                    fmt::format("_GLIBCXX_USE_CXX11_ABI={:d}", machine_.torch.cxx11_abi),
                    "TORCH_EXTENSION_NAME=" + op_.op.module};
    if (op_.abi == Abi::stable) {
      const Version lowest(op_.op.min_torch);
      list.push_back(fmt::format("TORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000", lowest.first(), lowest.second()));
    } else {
      append(list, machine_.torch.pybind_defines);
    }
    const auto name = [](const std::string& define) { return define.substr(0, define.find('=')); };
    for (const std::string& own : settings.defines) {
      std::erase_if(list, [&](const std::string& ours) { return name(ours) == name(own); });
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
    // A toolkit that is only a compiler can borrow cuBLAS's and cuSPARSE's headers from the wheels that torch uses.
    for (const fs::path& wheel : machine_.toolkit.has_math_headers ? Paths() : machine_.torch.nvidia_dirs) {
      append_new(folders, wheel / "include");
    }
    return folders;
  }

  std::string standard() const { return fmt::format("-std=c++{}", machine_.torch.standard()); }

  Strings host_command(const Settings& settings, Language language, const Strings& own_flags) const {
    const Compiler& compiler = machine_.compiler;
    Strings argv = {compiler.path};
    append(argv, compiler.arguments);
    if (adds_flags_) {
      if (language == Language::cxx) argv.push_back(standard());
      append(argv, {"-O2", "-fPIC"});
      if (context_.targets.extras.line_information) argv.emplace_back("-g");
      for (const std::string& define : defines(settings)) argv.push_back("-D" + define);
      for (const std::string& folder : settings.include_dirs) argv.push_back("-I" + folder);
      for (const fs::path& folder : system_includes()) append(argv, {"-isystem", folder});
      const Strings& machine_flags = op_.op.runtime_dispatch ? compiler.cxx_flags : context_.targets.cxx_flags;
      append(argv, language == Language::cxx ? machine_flags : instruction_set_flags(machine_flags));
    }
    append(argv, own_flags);
    return argv;
  }

  void add_usual_nvcc_flags(const Settings& settings, const Archs& archs, Strings& argv) {
    argv.emplace_back("-Xcompiler=-fPIC");
    if (machine_.toolkit.host_compiler == machine_.compiler.path) {
      for (const std::string& argument : machine_.compiler.arguments) argv.push_back("-Xcompiler=" + argument);
    }
    // nvcc warns about an option that is given twice.
    if (!has_option(settings.nvcc_flags, {"-std", "--std"})) argv.push_back(standard());
    if (!has_option(settings.nvcc_flags, {"-O", "--optimize"})) argv.emplace_back("-O2");
    if (context_.targets.extras.line_information && !has_item(settings.nvcc_flags, "-G"))
      append(argv, {"-g", "-lineinfo"});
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
    for (const std::string& folder : settings.include_dirs) argv.push_back("-I" + plan_.links.of(folder));
    for (const fs::path& folder : system_includes()) append(argv, {"-isystem", plan_.links.of(folder)});
    append(argv, gencode_flags(archs));
  }

  Strings nvcc_command(const Settings& settings, const Archs& archs) {
    Strings argv = nvcc_with_host(machine_.toolkit, adds_flags_ ? Strings() : settings.nvcc_flags, plan_.links);
    if (adds_flags_) add_usual_nvcc_flags(settings, archs, argv);
    for (const std::string& flag : settings.nvcc_flags) {
      const size_t path_at = flag.starts_with("-I/") ? 2 : 0;
      argv.push_back(flag[path_at] == '/' ? flag.substr(0, path_at) + plain(flag.substr(path_at)) : flag);
    }
    // -dc stands for this and -c, and nvcc takes only one of its phases.
    for (std::string& flag : argv) flag = flag == "-dc" || flag == "--device-c" ? "-rdc=true" : flag;
    return argv;
  }

  // A path that nvcc can be given. The link of `PlainPaths::of` is named after its target, which may be temporary.
  std::string plain(const fs::path& path) {
    const std::string linked = adds_flags_ ? "/" : plan_.links.through(movable_folders(), path);
    return linked[0] != '/' && is_plain(linked) ? path.string() : plan_.links.of(path);
  }

  Strings cpu_flags_of(const Commands& commands, const Settings& settings) const {
    Strings flags = instruction_set_flags(commands.at(Language::cxx));
    append(flags, instruction_set_flags(settings.c_flags));
    bool for_host = false;
    for (const std::string& flag : cuda_ ? settings.nvcc_flags : Strings()) {
      const bool opens = flag.starts_with("-Xcompiler") || flag.starts_with("--compiler-options");
      const size_t equals = opens ? flag.find('=') : std::string::npos;
      for (const std::string& part : split(flag.substr(equals + 1), ",")) {
        if ((for_host || opens) && part.starts_with("-m")) flags.push_back(part);
      }
      for_host = opens && equals == std::string::npos;
    }
    return flags;
  }

  std::string add_wrapper(const fs::path& source) {
    std::string name = "source-" + hash_text(source.native()).substr(0, 16) + ".cu";
    plan_.files[name] = fmt::format("#include \"{}\"\n", plan_.links.of(source));
    return name;
  }

  void add_source(const std::string& source, Language language, Strings argv) {
    const fs::path path = source;
    // Reached through a link of its own, the file no longer finds the headers beside it.
    if (is_cuda_source(source) && !is_plain(path.filename().native())) {
      argv.push_back("-I" + plan_.links.of(path.parent_path()));
    }
    // Without a seed, nvcc puts its process id into the object.
    if (is_cuda_source(source) && machine_.toolkit.takes_seed) {
      argv.push_back("-frandom-seed=s" + hash_text(path.lexically_relative(op_.op.root).native()));
    }
    const bool nvcc_takes_it = source.ends_with(".cu") && plain(source) == source;
    append(argv, {"-c", !is_cuda_source(source) || nvcc_takes_it ? source : add_wrapper(path)});
    add_compile(source, language, argv);
  }

  void add_joined(const Strings& sources, Strings argv) {
    const std::string& text = op_.op.joined.text;
    const std::string name = "joined-" + hash_text(text).substr(0, 16) + ".cpp";
    plan_.files[name] = text;
    append(argv, {"-iquote", op_.op.root, "-Wno-deprecated", "-Wfatal-errors", "-c", name});
    add_compile(sources.front(), Language::cxx, argv);
    op_.compiles.back().is_joined = true;
  }

  std::map<std::string, fs::path> movable_folders() const {
    std::map<std::string, fs::path> roots = op_.op.linked_folders;
    roots.insert({{"opsbuild.env", machine_.python.environment},
                  {"opsbuild.packages", machine_.python.site_packages},
                  {"opsbuild.python", machine_.python.include_dir},
                  {"opsbuild.torch", machine_.torch.root},
                  {"opsbuild.cuda", machine_.toolkit.home}});
    std::erase_if(roots, [](const auto& root) { return root.second.empty(); });
    return roots;
  }

  Strings portable(Strings argv) {
    // A debugger needs paths that outlast the build.
    const auto is_debug = [](const std::string& flag) {
      return (flag.starts_with("-g") && !flag.starts_with("-gencode") && flag != "-g0") || flag == "-G" ||
             flag == "-lineinfo";
    };
    if (adds_flags_ && std::ranges::any_of(argv, is_debug)) return argv;
    const std::map<std::string, fs::path> roots = movable_folders();
    for (size_t i = 1; i < argv.size(); ++i) {
      const bool is_file = argv[i - 1] == "-include" || argv[i - 1] == "-c";
      const std::optional<size_t> at = is_file ? 0 : folder_in_flag(argv[i], argv[i - 1]);
      if (at) argv[i] = argv[i].substr(0, *at) + plan_.links.through(roots, argv[i].substr(*at));
    }
    // nvcc follows links, and hashes the real path of its source into names. So its source is one that never moves.
    const auto compile = std::find(argv.rbegin(), argv.rend(), "-c").base() - 1;
    if (machine_.toolkit.takes_seed && is_cuda_source(compile[1])) {
      *compile = "-include";
      argv.insert(compile + 2, {"-x", "cu", "-c", "/dev/null"});
    }
    return argv;
  }

  void add_compile(const std::string& source, Language language, Strings argv) {
    const fs::path path = source;
    Strings key = {machine_.compiler.identity};
    if (is_cuda_source(source)) key.push_back(machine_.toolkit.identity);
    const bool by_cxx = context_.launcher.empty() && !is_cuda_source(source);
    const Strings& launcher = by_cxx ? machine_.compiler.launcher : context_.launcher;
    if (has_text(join(op_.cpu_flags, " "), "native")) append(key, machine_.cpu.features);
    if (!adds_flags_) append(key, {op_.op.object_scope, machine_.torch.build_id, machine_.python.version});
    append(key, adds_flags_ ? argv : portable(argv));
    const std::string stem = path.stem().string().substr(0, 64);
    const bool usable = is_plain(stem) && std::isalnum(static_cast<unsigned char>(stem[0])) != 0;
    const std::string object = fmt::format("{}-{}.o", usable ? stem : "source", hash_words(key).substr(0, 20));
    const size_t flag_count = argv.size() - 2;
    append(argv, {"-o", object, "-MD", "-MF", object + ".d"});
    op_.compiles.push_back({source, object, argv, portable(argv), launcher, flag_count, false, language});
  }

  OpPlan& op_;
  Plan& plan_;
  const Machine& machine_;
  const PlanContext& context_;
  bool cuda_;
  bool adds_flags_;
  Settings settings_;
};

void write_all(const Strings& joined, OpPlan& op, Plan& plan, const PlanContext& context) {
  CompileWriter(op, plan, context).write(joined);
  write_links(op, plan, context);
  const Machine& machine = context.machine;
  Strings recipe = op.link;  // its objects are named by their own commands
  append(recipe, {machine.torch.version, machine.torch.build_id, entry_hash(op.op), op.op.check,
                  op.abi == Abi::stable ? "" : Version(machine.python.version).two_parts() + machine.python.abiflags});
  for (const auto& [key, value] : op.op.needs) append(recipe, {key, value});
  for (const auto& [name, content] : op.op.attachments) append(recipe, {name, content});
  op.recipe = hash_words(recipe);
}

}  // namespace

Problem old_standard_warning(const std::string& flag, const Torch& torch) {
  return {fmt::format("{} is left out, because the headers of torch {} need C++{}", flag, torch.version,
                      torch.lowest_standard),
          "nothing more is needed if the build passes; the project can drop that flag", Kind::cxx_std_pinned};
}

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
