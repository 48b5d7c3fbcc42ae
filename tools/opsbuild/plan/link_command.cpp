#include "plan/link_command.hpp"

#include <fmt/format.h>

#include "invocation/meaning.hpp"
#include "model/gpu_code.hpp"
#include "prefix/record.hpp"
#include "support/hash.hpp"

namespace opsbuild {
namespace {

// ninja hands a command to the shell as one argument, which Linux limits to 128 KiB.
Strings object_arguments(const OpPlan& op, Plan& plan) {
  constexpr size_t kListedBytesLimit = 32 << 10;
  Strings names;
  for (const Compile& compile : op.compiles) names.push_back(compile.object);
  if (!op.device_object.empty()) names.push_back(op.device_object);
  const std::string text = join(names, "\n") + "\n";
  if (text.size() <= kListedBytesLimit) return names;
  const std::string file = "objects-" + hash_text(text).substr(0, 16) + ".rsp";
  plan.files[file] = text;
  return {"@" + file};
}

// Empty unless some file has relocatable device code. The link is for all the architectures that such files have.
Strings flags_for_device_link(const OpPlan& op, const Settings& settings, Plan& plan, const Libraries& libraries) {
  Strings flags;
  for (const Compile& compile : op.compiles) {
    if (compile.language != Language::cuda || !makes_relocatable_device_code(compile.command)) continue;
    for (GpuCode code : codes_in(compile.command)) {
      if (code.form() == CodeForm::link_time) append_new(flags, "-dlto");
      code.name = replace_all(code.name, "lto_", "sm_");  // the link turns such code into machine code
      append_new(flags, code.flag());
    }
  }
  if (flags.empty()) return flags;
  append(flags, {"-dlink", "-Xcompiler=-fPIC"});
  for (const std::string& name : settings.dependencies) {
    for (const fs::path& archive : libraries.packages.at(name).device_libraries)
      flags.push_back(plan.links.of(archive));
  }
  for (const std::string& name : settings.libraries) {
    const fs::path& file = libraries.linked.at(library_query(name, settings.link_flags)).file;
    if (file.extension() == ".a") flags.push_back(plan.links.of(file));
  }
  for (const std::string& input : Invocation(Dialect::cc, settings.link_flags).values(Role::input)) {
    if (input.starts_with('/') && input.ends_with(".a")) flags.push_back(plan.links.of(input));
  }
  return flags;
}

// A library that the user names may be there only for what it does when it is loaded, such as registering operators.
// CUDA's and torch's do nothing then, and an op that needs an unused one would load on fewer machines.
void add_libraries(OpPlan& op, const Settings& settings, const PlanContext& context) {
  const Machine& machine = context.machine;
  Strings& argv = op.link;
  const std::string as_named = op.op.keeps_unused_libraries ? "-Wl,--no-as-needed" : "-Wl,--as-needed";
  argv.push_back(as_named);
  const std::string& origin = op.op.call.folder;  // where torch would have put the library
  for (const std::string& flag : settings.link_flags)
    argv.push_back(origin.empty() ? flag : replace_all(replace_all(flag, "${ORIGIN}", origin), "$ORIGIN", origin));
  argv.emplace_back("-Wl,--as-needed");  // LDFLAGS is set for a whole machine
  if (!op.op.is_call()) append(argv, machine.compiler.link_flags);
  for (const fs::path& folder : machine.torch.library_dirs) argv.push_back("-L" + folder.string());
  for (const std::string& name : settings.libraries) {
    const LinkedLibrary& library = context.libraries.linked.at(library_query(name, settings.link_flags));
    const bool is_inert = library.link_by_path || name == "cuda" || is_torchs_library(name);
    append(argv, {is_inert ? "-Wl,--as-needed" : as_named, library.link_by_path ? library.file.string() : "-l" + name});
  }
  argv.emplace_back("-Wl,--as-needed");
  for (const std::string& name : settings.dependencies) {
    const Package& package = context.libraries.packages.at(name);
    for (const fs::path& file : op.device_link.empty() ? Paths() : package.device_libraries) argv.push_back(file);
    for (const fs::path& file : package.libraries) argv.push_back(file);
  }
}

// With fast maths the compiler links in code that turns denormal numbers off in the whole process. Only a later -O
// takes back -Ofast, which a file of options may hold too.
void keep_floating_point_mode(Strings& argv) {
  const Invocation so_far = Invocation::of_command(Dialect::cc, argv);
  const auto is_users = [](const std::string& file) { return file.starts_with('/'); };
  if (has_item(so_far.values(Role::optimization), "fast") ||
      std::ranges::any_of(so_far.values(Role::option_file), is_users)) {
    argv.emplace_back("-O3");
  }
  append(argv, {"-fno-fast-math", "-fno-unsafe-math-optimizations"});
}

void write_library_link(OpPlan& op, const Settings& settings, Plan& plan, const PlanContext& context) {
  const Compiler& compiler = context.machine.compiler;
  const Toolkit& toolkit = context.machine.toolkit;
  op.library = fmt::format("libopsbuild_{}.so.{}", op.op.name, op.op.version);
  Strings& argv = op.link;
  argv = {compiler.path};
  append(argv, compiler.arguments);
  if (!op.op.is_call()) append(argv, compiler.cxx_flags);
  argv.emplace_back("-shared");
  // A later call may link this one by the path that torch gives it, and must then look for it there.
  const bool is_live_call = !op.op.call.key.empty();
  if (!is_live_call) append(argv, {"-Wl,-soname," + soname(op.op.name, op.op.version), "-Wl,-z,noexecstack"});
  append(argv, {"-o", op.library,
                compiler.linker_writes_depfile ? "-Wl,--dependency-file=" + op.library + ".d" : "-Wl,--trace"});
  append(argv, object_arguments(op, plan));
  add_libraries(op, settings, context);
  if (!is_live_call) keep_floating_point_mode(argv);
  append(argv, {"-lc10", "-ltorch_cpu", "-ltorch"});
  if (op.abi == Abi::python) argv.emplace_back("-ltorch_python");
  if (op.archs.empty()) return;
  if (!op.device_link.empty() && !toolkit.device_runtime.empty()) argv.push_back(toolkit.device_runtime);
  append(argv, {"-lc10_cuda", "-ltorch_cuda", toolkit.cudart});
  for (const Paths& folders : {toolkit.library_dirs, toolkit.extra_library_dirs}) {
    for (const fs::path& folder : folders) argv.push_back("-L" + folder.string());
  }
}

}  // namespace

Invocation nvcc_with_host(const Toolkit& toolkit, const Invocation& own_flags, PlainPaths& links) {
  const Invocation nvcc = Invocation::of_command(Dialect::nvcc, {links.of(toolkit.nvcc)});
  return own_flags.has(Role::host_compiler) ? nvcc : nvcc.with({"-ccbin", links.of(toolkit.host_compiler)});
}

void write_device_link(const Invocation& nvcc, const Toolkit& toolkit, Commands& commands, PlainPaths& links) {
  Strings& argv = commands.device_link = nvcc.only({Role::program, Role::host_compiler}).words();
  for (const Compile& compile : commands.compiles) {
    if (compile.language == Language::cuda) argv.push_back(compile.object);
  }
  append(argv, nvcc.without({Role::program, Role::host_compiler}).words());
  if (nvcc.has(Role::link_time_code) && !toolkit.stray_nvvm.empty()) {
    // nvlink looks for it only in the toolkit that nvcc is called from, so that is one of links.
    for (const std::string part : {"bin/nvcc", "bin/nvcc.profile", "bin/nvlink", "bin/fatbinary", "bin/ptxas",
                                   "bin/crt", "include", "lib", "nvvm/bin", "nvvm/libdevice"}) {
      links.add("opsbuild.nvlink/" + part, toolkit.home / part);
    }
    links.add("opsbuild.nvlink/nvvm/lib64/libnvvm.so", toolkit.stray_nvvm);
    if (!toolkit.device_runtime.empty()) links.add("opsbuild.nvlink/lib64/libcudadevrt.a", toolkit.device_runtime);
    argv[0] = "opsbuild.nvlink/bin/nvcc";
  }
  commands.device_object = fmt::format("device-{}.o", hash_words(argv).substr(0, 20));
  append(argv, {"-o", commands.device_object});
}

void write_links(OpPlan& op, Plan& plan, const PlanContext& context) {
  const Settings settings = op.settings();
  const Toolkit& toolkit = context.machine.toolkit;
  const Strings flags = flags_for_device_link(op, settings, plan, context.libraries);
  if (!flags.empty()) write_device_link(nvcc_with_host(toolkit, {}, plan.links).with(flags), toolkit, op, plan.links);
  write_library_link(op, settings, plan, context);
}

}  // namespace opsbuild
