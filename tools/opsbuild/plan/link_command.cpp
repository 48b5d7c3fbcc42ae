#include "plan/link_command.hpp"

#include <fmt/format.h>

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
    if (compile.language != Language::cuda || !makes_relocatable_device_code(compile.argv)) continue;
    for (const std::string& flag : compile.argv) {
      if (flag.starts_with("-gencode=") || flag == "-dlto") append_new(flags, flag);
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
  for (const std::string& flag : settings.link_flags) {
    if (flag.starts_with('/') && flag.ends_with(".a")) flags.push_back(plan.links.of(flag));
  }
  return flags;
}

void write_device_link(const Strings& flags, OpPlan& op, Plan& plan, const Toolkit& toolkit) {
  op.device_link = nvcc_with_host(toolkit, flags, plan.links);
  for (const Compile& compile : op.compiles) {
    if (compile.language == Language::cuda) op.device_link.push_back(compile.object);
  }
  // nvlink writes its options into the object.
  for (const std::string& flag : flags) {
    op.device_link.push_back(flag.starts_with("-L/") ? "-L" + plan.links.through(op.movable_folders, flag.substr(2))
                                                     : flag);
  }
  if (has_item(flags, "-dlto") && !toolkit.stray_nvvm.empty()) {
    // nvlink looks for it only in the toolkit that nvcc is called from, so that is one of links.
    for (const std::string part : {"bin/nvcc", "bin/nvcc.profile", "bin/nvlink", "bin/fatbinary", "bin/ptxas",
                                   "bin/crt", "include", "lib", "nvvm/bin", "nvvm/libdevice"}) {
      plan.links.add("opsbuild.nvlink/" + part, toolkit.home / part);
    }
    plan.links.add("opsbuild.nvlink/nvvm/lib64/libnvvm.so", toolkit.stray_nvvm);
    op.device_link[0] = "opsbuild.nvlink/bin/nvcc";
  }
  op.device_object = fmt::format("device-{}.o", hash_words(op.device_link).substr(0, 20));
  append(op.device_link, {"-o", op.device_object});
}

// A library that the user names may be there only for what it does when it is loaded, such as registering operators.
// CUDA's and torch's do nothing then, and an op that needs an unused one would load on fewer machines.
void add_libraries(OpPlan& op, const Settings& settings, const PlanContext& context) {
  const Machine& machine = context.machine;
  Strings& argv = op.link;
  const std::string as_named = op.op.keeps_unused_libraries ? "-Wl,--no-as-needed" : "-Wl,--as-needed";
  argv.push_back(as_named);
  append(argv, settings.link_flags);
  argv.emplace_back("-Wl,--as-needed");  // LDFLAGS is set for a whole machine
  append(argv, machine.compiler.link_flags);
  for (const fs::path& folder : machine.torch.library_dirs) argv.push_back("-L" + folder.string());
  for (const std::string& name : settings.libraries) {
    const LinkedLibrary& library = context.libraries.linked.at(library_query(name, settings.link_flags));
    const bool is_inert =
        library.link_by_path || name == "cuda" || name.starts_with("torch") || name.starts_with("c10");
    append(argv, {is_inert ? "-Wl,--as-needed" : as_named, library.link_by_path ? library.file.string() : "-l" + name});
  }
  argv.emplace_back("-Wl,--as-needed");
  for (const std::string& name : settings.dependencies) {
    const Package& package = context.libraries.packages.at(name);
    for (const fs::path& file : op.device_link.empty() ? Paths() : package.device_libraries) argv.push_back(file);
    for (const fs::path& file : package.libraries) argv.push_back(file);
  }
}

void write_library_link(OpPlan& op, const Settings& settings, Plan& plan, const PlanContext& context) {
  const Compiler& compiler = context.machine.compiler;
  const Toolkit& toolkit = context.machine.toolkit;
  op.library = fmt::format("libopsbuild_{}.so.{}", op.op.name, op.op.version);
  Strings& argv = op.link;
  argv = {compiler.path};
  append(argv, compiler.arguments);
  append(argv, compiler.cxx_flags);
  append(argv, {"-shared", "-Wl,-soname," + soname(op.op.name, op.op.version), "-Wl,-z,noexecstack", "-o", op.library,
                compiler.linker_writes_depfile ? "-Wl,--dependency-file=" + op.library + ".d" : "-Wl,--trace"});
  append(argv, object_arguments(op, plan));
  add_libraries(op, settings, context);
  // With fast maths the compiler links in code that turns denormal numbers off in the whole process. Only a later -O
  // takes back -Ofast, which a file of options may hold too.
  if (std::ranges::any_of(argv, [](const std::string& flag) { return flag == "-Ofast" || flag.starts_with("@/"); })) {
    argv.emplace_back("-O3");
  }
  append(argv, {"-fno-fast-math", "-fno-unsafe-math-optimizations"});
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

Strings nvcc_with_host(const Toolkit& toolkit, const Strings& own_flags, PlainPaths& links) {
  if (has_option(own_flags, {"-ccbin", "--compiler-bindir"})) return {links.of(toolkit.nvcc)};
  return {links.of(toolkit.nvcc), "-ccbin", links.of(toolkit.host_compiler)};
}

void write_links(OpPlan& op, Plan& plan, const PlanContext& context) {
  const Settings settings = op.settings();
  const bool is_library = op.op.product == Product::library;
  const Strings flags =
      is_library ? flags_for_device_link(op, settings, plan, context.libraries) : op.op.device_link_flags;
  if (!flags.empty()) write_device_link(flags, op, plan, context.machine.toolkit);
  if (is_library) write_library_link(op, settings, plan, context);
}

}  // namespace opsbuild
