#include "machine/libraries.hpp"

#include <fmt/format.h>

#include "machine/compiler.hpp"
#include "machine/driver_stub.hpp"
#include "machine/installed.hpp"
#include "support/glob.hpp"
#include "support/plain_paths.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// NCCL, cuDNN and NVSHMEM each have a wheel to themselves. The toolkit's parts share one, or lie beside its runtime.
Paths headers_beside(const fs::path& library_folder, const Machine& machine) {
  const fs::path wheel = library_folder.parent_path();
  const bool is_own_wheel = has_item(machine.torch.nvidia_dirs, wheel) && !is_file(wheel / "include/cuda_runtime.h");
  return is_own_wheel && is_folder(wheel / "include") ? Paths{wheel / "include"} : Paths();
}

LinkedLibrary probe_library(const Machine& machine, const Strings& query, const fs::path& scratch,
                            const fs::path& build_dir) {
  // CUDA's libraries are often there only as libNAME.so.N, and the toolkit's copy matches the headers in use.
  const std::string name = "lib" + query.back().substr(2);
  Paths cuda_folders = machine.toolkit.extra_library_dirs;
  append(cuda_folders, machine.toolkit.library_dirs);
  for (const fs::path& wheel : machine.torch.nvidia_dirs) cuda_folders.push_back(wheel / "lib");
  const auto find_in_cuda = [&]() -> LinkedLibrary {
    for (const char* ending : {".so", ".so.[0-9]*", ".a"}) {
      for (const fs::path& folder : cuda_folders) {
        const Paths files = glob(folder, name + ending);
        if (files.empty()) continue;
        return {.file = files.front(), .link_by_path = true, .include_dirs = headers_beside(folder, machine)};
      }
    }
    return {};
  };
  const bool is_cuda_library = search("^lib(cu[a-zA-Z]|nccl|npp|nv[a-zA-Z])", name) && name != "libcurl";
  if (LinkedLibrary found = find_in_cuda(); is_cuda_library && query.size() == 1 && !found.file.empty()) return found;

  Strings argv = compiler_argv(machine.compiler);
  append(argv, {"-shared", "-nostdlib", "-Wl,--trace", "-o", "library.so"});
  append(argv, query);
  append(argv, machine.compiler.link_flags);
  for (const fs::path& folder : machine.torch.library_dirs) argv.push_back("-L" + folder.string());
  const Outcome outcome = run(compiler_command(argv, scratch));
  if (!outcome.ok() && name == "libcuda") return {.file = driver_stub(machine, build_dir), .link_by_path = true};
  // One that is there, and that the linker cannot use, is left for the op's own link to explain.
  const bool is_unusable =
      search("cannot find /|not recognized", outcome.output) && !has_text(outcome.output, "find -l");
  if (!outcome.ok() && !is_unusable) return is_cuda_library ? find_in_cuda() : LinkedLibrary();
  // The trace's first line is the file: bare, or as "-lNAME (file)", and an archive with a member after it.
  for (const std::string& line : split(outcome.output, "\n")) {
    const std::string inner = search("^[^ /]+ \\((.*)\\)$", line).value_or(Strings{"", line})[1];
    if (is_file(scratch / inner)) return {resolved(scratch / inner)};
  }
  return {"/dev/null"};  // it links, though this linker does not say from where
}

void look_elsewhere(const Machine& machine, const Strings& query, const fs::path& project, const fs::path& scratch,
                    LinkedLibrary& found) {
  const std::string name = "lib" + query.back().substr(2);
  // As in cublas_static, or python3.9.
  const std::string stem = search("^(.*[a-z])(_static|[-_.0-9]+m?)$", name).value_or(Strings{"", name})[1];
  for (const fs::path& folder : installed_library_folders(project, machine, machine.toolkit)) {
    for (const char* ending : {".so", ".a"}) {
      if (!is_file(folder / (name + ending))) continue;
      Strings argv = compiler_argv(machine.compiler);
      append(argv, {"-shared", "-nostdlib", "-o", "library.so", "-L" + folder.string()});
      append(argv, query);
      if (!run(compiler_command(argv, scratch)).ok()) continue;
      found.elsewhere = folder / (name + ending);
      return;
    }
    if (found.similar.empty() && stem != name && is_file(folder / (stem + ".so")))
      found.similar = folder / (stem + ".so");
  }
}

struct PackageLayout {
  const char* header;
  const char* library;  // empty if it has only headers
  Strings variables;    // these name its folder
  const char* wheel;    // "{}" stands for CUDA's major version
};

const PackageLayout& layout_of(const std::string& name) {
  static const std::map<std::string, PackageLayout> kLayouts = {
      {"cudnn", {"cudnn.h", "libcudnn.so", {"CUDNN_HOME", "CUDNN_PATH"}, "nvidia-cudnn-cu{}"}},
      {"cutlass", {"cutlass/cutlass.h", "", {"CUTLASS_PATH", "CUTLASS_HOME", "CUTLASS_ROOT"}, "nvidia-cutlass"}},
      {"nccl", {"nccl.h", "libnccl.so", {"NCCL_HOME", "NCCL_ROOT"}, "nvidia-nccl-cu{}"}},
      {"nvshmem", {"nvshmem.h", "libnvshmem_host.so", {"NVSHMEM_HOME", "NVSHMEM_DIR"}, "nvidia-nvshmem-cu{}"}}};
  return kLayouts.at(name);
}

std::optional<Package> package_in(const fs::path& root, const PackageLayout& layout, const Machine& machine) {
  if (!is_file(root / "include" / layout.header)) return std::nullopt;
  Package package;
  for (const char* inner : {"include", "tools/util/include"}) {
    // -isystem /usr/include breaks <cstdlib>.
    if (is_folder(root / inner) && resolved(root / inner) != "/usr/include")
      package.include_dirs.push_back(root / inner);
  }
  if (*layout.library == 0) return package;
  for (const fs::path& folder : {root / "lib", root / "lib64", root / "lib" / (machine.cpu.family + "-linux-gnu")}) {
    const Paths files = glob(folder, fmt::format("{}*", layout.library));
    if (files.empty()) continue;
    package.libraries = {files.front()};
    const fs::path for_device = folder / replace_all(layout.library, "_host.so", "_device.a");
    if (for_device.extension() == ".a" && is_file(for_device)) package.device_libraries = {for_device};
    return package;
  }
  return std::nullopt;
}

// torch loads the libraries of NVIDIA's wheels, so those come before a copy on the system.
Paths package_folders(const Machine& machine) {
  Paths roots = machine.torch.nvidia_dirs;
  for (const fs::path& packages : machine.python.search_path) {
    append(roots, glob(packages, "nvidia/*"));
    roots.push_back(packages / "cutlass_library/source");
  }
  append(roots, {machine.python.environment, machine.python.base_environment, variable("CONDA_PREFIX"),
                 machine.toolkit.home, "/usr/local", "/usr"});
  std::erase(roots, fs::path());
  return roots;
}

Package find_python_headers(const Python& python) {
  Package package;
  if (python.has_headers) package.include_dirs = {python.include_dir};
  if (python.executable.empty()) {
    package.problem = {"it needs Python.h, and --torch builds with no Python", "use --python in place of --torch"};
  } else if (!python.has_headers) {
    package.problem = {fmt::format("it needs Python.h, and there is none in {}", python.include_dir.string()),
                       "install Python's headers: `apt install python3-dev`", Kind::dev_package_missing};
  }
  return package;
}

}  // namespace

Package find_package(const std::string& name, const Machine& machine) {
  if (name == "python") return find_python_headers(machine.python);
  const PackageLayout& layout = layout_of(name);
  const std::string parts =
      fmt::format("include/{}{}{}", layout.header, *layout.library == 0 ? "" : " with ", layout.library);
  Package missing;
  for (const std::string& setting : layout.variables) {
    const std::string root = variable(setting.c_str());
    if (root.empty()) continue;
    missing.problem = {fmt::format("it depends on {}, and {}={} has no {}", name, setting, root, parts),
                       "correct that variable, or unset it", Kind::dev_package_missing};
    return package_in(user_path(root), layout, machine).value_or(missing);
  }
  for (const fs::path& root : package_folders(machine)) {
    if (std::optional<Package> package = package_in(root, layout, machine)) return *package;
  }
  missing.problem = {
      fmt::format("it depends on {}, and no wheel, conda environment or system folder has {}", name, parts),
      fmt::format("install it with `pip install {}`, or set {} to its folder",
                  replace_all(layout.wheel, "{}", std::to_string(Version(machine.torch.cuda).first())),
                  layout.variables[0]),
      Kind::dev_package_missing};
  return missing;
}

Libraries find_libraries(const std::vector<Op>& ops, const Machine& machine, const fs::path& build_dir) {
  Libraries known;
  if (machine.compiler.problem) return known;
  std::optional<ScratchFolder> scratch;
  const auto look_for = [&](const Settings& settings, const fs::path& project) {
    for (const std::string& library : linked_libraries(settings)) {
      const Strings query = library_query(library, settings.link_flags);
      if (known.linked.contains(query)) continue;
      if (!scratch) scratch.emplace(folder_for_nvcc(build_dir));
      LinkedLibrary& found = known.linked[query] = probe_library(machine, query, scratch->path(), build_dir);
      if (found.file.empty()) look_elsewhere(machine, query, project, scratch->path(), found);
    }
    for (const std::string& name : settings.dependencies) {
      if (!known.packages.contains(name)) known.packages[name] = find_package(name, machine);
    }
  };
  for (const Op& op : ops) {
    look_for(op.settings, op.root);
    if (!op.no_cuda.as_typed.empty()) look_for(settings_without_cuda(op), op.root);
    if (op.cuda && machine.cuda_wanted) look_for(settings_with_cuda(op), op.root);
  }
  return known;
}

}  // namespace opsbuild
