#include "plan/commands.hpp"

#include <fmt/format.h>

#include "prefix/record.hpp"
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

// Writes the commands of one op into its OpPlan.
//
// The op's ABI and architectures must have been decided, and every library that it names must be in the context's
// `libraries`. Call `write` once. It adds a compile for each source, then the link, and last the recipe, which is a
// hash of both. Files and links that the commands expect in their folder are added to the Plan, under names made from
// their content, so that two ops which need the same one share it. It reads no file and runs nothing.
class CommandWriter {
 public:
  CommandWriter(OpPlan& op, Plan& plan, const PlanContext& context)
      : op_(op),
        plan_(plan),
        machine_(context.machine),
        context_(context),
        cuda_(!op.archs.empty()),
        settings_(op.settings()) {}

  // `joined` are the sources to compile as one file.
  void write(const Strings& joined) {
    const Strings cxx = cxx_command();
    const Strings nvcc = cuda_ ? nvcc_command() : Strings();
    find_cpu_flags(cxx);
    if (!joined.empty()) add_joined(joined, cxx);
    for (const std::string& source : settings_.sources) {
      if (!has_item(joined, source)) add_source(source, is_cuda_source(source) ? nvcc : cxx);
    }
    write_link();
    Strings recipe = op_.link;  // its objects are named by their own commands
    append(recipe,
           {machine_.torch.version, machine_.torch.build_id, entry_hash(op_.op), op_.op.check,
            op_.abi == Abi::stable ? "" : Version(machine_.python.version).two_parts() + machine_.python.abiflags});
    for (const auto& [key, value] : op_.op.needs) append(recipe, {key, value});
    op_.recipe = hash_words(recipe);
  }

 private:
  Strings defines() const {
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
    for (const std::string& own : settings_.defines) {
      std::erase_if(list, [&](const std::string& ours) { return name(ours) == name(own); });
    }
    append(list, settings_.defines);
    return list;
  }

  Paths system_includes() const {
    Paths folders = machine_.torch.include_dirs;
    if (op_.abi != Abi::stable && machine_.python.has_headers) folders.push_back(machine_.python.include_dir);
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

  Strings cxx_command() const {
    const Compiler& compiler = machine_.compiler;
    Strings argv = {compiler.path};
    append(argv, compiler.arguments);
    append(argv, {standard(), "-O2", "-fPIC"});
    for (const std::string& define : defines()) argv.push_back("-D" + define);
    for (const std::string& folder : settings_.include_dirs) argv.push_back("-I" + folder);
    for (const fs::path& folder : system_includes()) append(argv, {"-isystem", folder});
    append(argv, op_.op.runtime_dispatch ? compiler.cxx_flags : context_.targets.cxx_flags);
    append(argv, settings_.cxx_flags);
    return argv;
  }

  Strings nvcc_command() {
    const Toolkit& toolkit = machine_.toolkit;
    PlainPaths& links = plan_.links;
    Strings argv = {links.of(toolkit.nvcc), "-ccbin", links.of(toolkit.host_compiler), "-Xcompiler=-fPIC"};
    if (toolkit.host_compiler == machine_.compiler.path) {
      for (const std::string& argument : machine_.compiler.arguments) argv.push_back("-Xcompiler=" + argument);
    }
    // nvcc warns about an option that is given twice.
    const auto unless_set = [&](const std::string& flag, const Strings& spellings) {
      for (const std::string& own : settings_.nvcc_flags) {
        if (std::ranges::any_of(spellings, [&](const std::string& s) { return own.starts_with(s); })) return;
      }
      argv.push_back(flag);
    };
    unless_set(standard(), {"-std", "--std"});
    unless_set("-O2", {"-O", "--optimize"});
    append(argv, {"--expt-relaxed-constexpr", "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__",
                  "-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__"});
    std::string awkward_defines;  // nvcc would split or expand them
    for (const std::string& define : defines()) {
      if (is_plain(define)) argv.push_back("-D" + define);
      if (!is_plain(define)) awkward_defines += define_line(define);
    }
    if (!awkward_defines.empty()) {
      const std::string header = "defines-" + hash_text(awkward_defines).substr(0, 16) + ".h";
      plan_.files[header] = awkward_defines;
      append(argv, {"-include", header});
    }
    for (const std::string& folder : settings_.include_dirs) argv.push_back("-I" + links.of(folder));
    for (const fs::path& folder : system_includes()) append(argv, {"-isystem", links.of(folder)});
    append(argv, gencode_flags(op_.archs));
    for (const std::string& flag : settings_.nvcc_flags) {
      const size_t path_at = flag.starts_with("-I/") ? 2 : 0;
      argv.push_back(flag[path_at] == '/' ? flag.substr(0, path_at) + links.of(flag.substr(path_at)) : flag);
    }
    return argv;
  }

  void find_cpu_flags(const Strings& cxx) {
    op_.cpu_flags = instruction_set_flags(cxx);
    bool for_host = false;
    for (const std::string& flag : cuda_ ? settings_.nvcc_flags : Strings()) {
      const bool opens = flag.starts_with("-Xcompiler") || flag.starts_with("--compiler-options");
      const size_t equals = opens ? flag.find('=') : std::string::npos;
      for (const std::string& part : split(flag.substr(equals + 1), ",")) {
        if ((for_host || opens) && part.starts_with("-m")) op_.cpu_flags.push_back(part);
      }
      for_host = opens && equals == std::string::npos;
    }
  }

  std::string add_wrapper(const fs::path& source) {
    std::string name = "source-" + hash_text(source.native()).substr(0, 16) + ".cu";
    plan_.files[name] = fmt::format("#include \"{}\"\n", plan_.links.of(source));
    return name;
  }

  void add_source(const std::string& source, Strings argv) {
    const fs::path path = source;
    // Reached through a link of its own, the file no longer finds the headers beside it.
    if (is_cuda_source(source) && !is_plain(path.filename().native())) {
      argv.push_back("-I" + plan_.links.of(path.parent_path()));
    }
    // Without a seed, nvcc puts its process id into the object.
    if (is_cuda_source(source) && machine_.toolkit.takes_seed) {
      argv.push_back("-frandom-seed=s" + hash_text(path.lexically_relative(op_.op.root).native()));
    }
    const bool nvcc_takes_it = is_plain(source) && source.ends_with(".cu");
    append(argv, {"-c", !is_cuda_source(source) || nvcc_takes_it ? source : add_wrapper(path)});
    add_compile(source, argv);
  }

  void add_joined(const Strings& sources, Strings argv) {
    const std::string& text = op_.op.joined.text;
    const std::string name = "joined-" + hash_text(text).substr(0, 16) + ".cpp";
    plan_.files[name] = text;
    append(argv, {"-iquote", op_.op.root, "-Wno-deprecated", "-Wfatal-errors", "-c", name});
    add_compile(sources.front(), argv);
    op_.compiles.back().is_joined = true;
  }

  std::map<std::string, fs::path> movable_folders() const {
    std::map<std::string, fs::path> roots = op_.op.linked_folders;
    roots.insert({{"opsbuild.env", machine_.python.environment},
                  {"opsbuild.packages", machine_.python.site_packages},
                  {"opsbuild.python", machine_.python.include_dir},
                  {"opsbuild.torch", machine_.torch.root},
                  {"opsbuild.cuda", machine_.toolkit.home}});
    return roots;
  }

  Strings portable(Strings argv) {
    // A debugger needs paths that outlast the build.
    const auto is_debug = [](const std::string& flag) {
      return (flag.starts_with("-g") && !flag.starts_with("-gencode") && flag != "-g0") || flag == "-G" ||
             flag == "-lineinfo";
    };
    if (std::ranges::any_of(argv, is_debug)) return argv;
    const std::map<std::string, fs::path> roots = movable_folders();
    for (size_t i = 1; i < argv.size(); ++i) {
      if (argv[i].starts_with("-I/")) argv[i] = "-I" + plan_.links.through(roots, argv[i].substr(2));
      if (has_item(Strings{"-I", "-isystem", "-iquote", "-include", "-c"}, argv[i - 1]))
        argv[i] = plan_.links.through(roots, argv[i]);
    }
    // nvcc follows links, and hashes the real path of its source into names. So its source is one that never moves.
    const auto compile = std::find(argv.rbegin(), argv.rend(), "-c").base() - 1;
    if (machine_.toolkit.takes_seed && is_cuda_source(compile[1])) {
      *compile = "-include";
      argv.insert(compile + 2, {"-x", "cu", "-c", "/dev/null"});
    }
    return argv;
  }

  void add_compile(const std::string& source, Strings argv) {
    const fs::path path = source;
    Strings key = {machine_.compiler.identity};
    if (is_cuda_source(source)) key.push_back(machine_.toolkit.identity);
    const bool by_cxx = context_.launcher.empty() && !is_cuda_source(source);
    const Strings& launcher = by_cxx ? machine_.compiler.launcher : context_.launcher;
    if (has_text(join(op_.cpu_flags, " "), "native")) append(key, machine_.cpu.features);
    append(key, argv);
    const std::string stem = path.stem().string().substr(0, 64);
    const bool usable = is_plain(stem) && std::isalnum(static_cast<unsigned char>(stem[0])) != 0;
    const std::string object = fmt::format("{}-{}.o", usable ? stem : "source", hash_words(key).substr(0, 20));
    const size_t flag_count = argv.size() - 2;
    append(argv, {"-o", object, "-MD", "-MF", object + ".d"});
    op_.compiles.push_back({source, object, argv, portable(argv), launcher, flag_count});
  }

  // ninja hands a command to the shell as one argument, which Linux limits to 128 KiB.
  Strings objects() {
    constexpr size_t kListedBytesLimit = 32 << 10;
    Strings names;
    for (const Compile& compile : op_.compiles) names.push_back(compile.object);
    const std::string text = join(names, "\n") + "\n";
    if (text.size() <= kListedBytesLimit) return names;
    const std::string file = "objects-" + hash_text(text).substr(0, 16) + ".rsp";
    plan_.files[file] = text;
    return {"@" + file};
  }

  // A library that the user names may be there only for what it does when it is loaded, such as registering operators.
  // CUDA's and torch's do nothing then, and an op that needs an unused one would load on fewer machines.
  void add_libraries(Strings& argv) const {
    const std::string as_named = op_.op.keeps_unused_libraries ? "-Wl,--no-as-needed" : "-Wl,--as-needed";
    argv.push_back(as_named);
    append(argv, settings_.link_flags);
    argv.emplace_back("-Wl,--as-needed");  // LDFLAGS is set for a whole machine
    append(argv, machine_.compiler.link_flags);
    for (const fs::path& folder : machine_.torch.library_dirs) argv.push_back("-L" + folder.string());
    for (const std::string& name : settings_.libraries) {
      const LinkedLibrary& library = context_.libraries.at(library_query(name, settings_.link_flags));
      const bool is_inert =
          library.link_by_path || name == "cuda" || name.starts_with("torch") || name.starts_with("c10");
      append(argv,
             {is_inert ? "-Wl,--as-needed" : as_named, library.link_by_path ? library.file.string() : "-l" + name});
    }
    argv.emplace_back("-Wl,--as-needed");
  }

  void write_link() {
    const Compiler& compiler = machine_.compiler;
    op_.library = fmt::format("libopsbuild_{}.so.{}", op_.op.name, op_.op.version);
    Strings& argv = op_.link;
    argv = {compiler.path};
    append(argv, compiler.arguments);
    append(argv, compiler.cxx_flags);
    append(argv,
           {"-shared", "-Wl,-soname," + soname(op_.op.name, op_.op.version), "-Wl,-z,noexecstack", "-o", op_.library,
            compiler.linker_writes_depfile ? "-Wl,--dependency-file=" + op_.library + ".d" : "-Wl,--trace"});
    append(argv, objects());
    add_libraries(argv);
    // With fast maths the compiler links in code that turns denormal numbers off in the whole process. Only a later -O
    // takes back -Ofast, which a file of options may hold too.
    if (std::ranges::any_of(argv, [](const std::string& flag) { return flag == "-Ofast" || flag.starts_with("@/"); })) {
      argv.emplace_back("-O3");
    }
    append(argv, {"-fno-fast-math", "-fno-unsafe-math-optimizations"});
    append(argv, {"-lc10", "-ltorch_cpu", "-ltorch"});
    if (op_.abi == Abi::python) argv.emplace_back("-ltorch_python");
    if (!cuda_) return;
    append(argv, {"-lc10_cuda", "-ltorch_cuda", machine_.toolkit.cudart});
    for (const Paths& folders : {machine_.toolkit.library_dirs, machine_.toolkit.extra_library_dirs}) {
      for (const fs::path& folder : folders) argv.push_back("-L" + folder.string());
    }
  }

  OpPlan& op_;
  Plan& plan_;
  const Machine& machine_;
  const PlanContext& context_;
  bool cuda_;
  Settings settings_;
};

}  // namespace

void write_commands(OpPlan& op, Plan& plan, const PlanContext& context) {
  const Strings& joined = op.op.joined.sources;
  const std::shared_ptr<OpPlan> separately = joined.empty() ? nullptr : std::make_shared<OpPlan>(op);
  CommandWriter(op, plan, context).write(joined);
  if (!separately) return;
  CommandWriter(*separately, plan, context).write({});
  separately->recipe = op.recipe;
  op.compiled_separately = separately;
}

}  // namespace opsbuild
