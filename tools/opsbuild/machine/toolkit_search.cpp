#include "machine/toolkit_search.hpp"

#include <fmt/format.h>

#include "machine/compiler.hpp"
#include "support/glob.hpp"
#include "support/installation.hpp"
#include "support/plain_paths.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// Called through a link elsewhere, nvcc loses its headers. A link to ccache must keep its name, though.
fs::path real_nvcc(const fs::path& nvcc) {
  return resolved(nvcc).filename() == "nvcc" ? resolved(nvcc) : nvcc;
}

std::string dry_run_value(const std::string& output, const char* name) {
  return trim(search(fmt::format("^#\\$ {}=(.*)", name).c_str(), output).value_or(Strings(2))[1]);
}

// The folders in a value like `"-I/a b/include" "-isystem" "/c"`.
Paths folders_in(const std::string& value) {
  const Strings folders = Invocation(Dialect::cc, shell_split(value).value_or(Strings())).values(kSearchFolders);
  return {folders.begin(), folders.end()};
}

// Stubs must not be linked, and -isystem /usr/include breaks <cstdlib>.
Paths usable_folders(const Paths& candidates) {
  Paths folders;
  for (const fs::path& folder : candidates) {
    if (is_folder(folder) && folder.filename() != "stubs" && resolved(folder) != "/usr/include") {
      append_new(folders, resolved(folder));
    }
  }
  return folders;
}

void read_toolkit_folders(const std::string& dry_run, const Platform& platform, Toolkit& toolkit) {
  const fs::path here = dry_run_value(dry_run, "_HERE_");
  if (is_program(here / "nvcc") && here.is_absolute() && resolved(toolkit.nvcc).filename() == "nvcc" &&
      has_text(dry_run_value(dry_run, "INCLUDES"), here.string())) {
    toolkit.home = resolved(here).parent_path();
  }
  const fs::path math = toolkit.home.parent_path().parent_path() / "math_libs" / toolkit.home.filename();  // HPC SDK
  Paths includes = folders_in(dry_run_value(dry_run, "INCLUDES"));
  append(includes, folders_in(dry_run_value(dry_run, "SYSTEM_INCLUDES")));
  if (includes.empty()) includes.push_back(toolkit.home / "include");
  includes.push_back(math / "include");
  toolkit.include_dirs = usable_folders(includes);

  Paths libraries = folders_in(dry_run_value(dry_run, "LIBRARIES"));
  append(libraries, {toolkit.home / "lib64", toolkit.home / "lib", math / "lib64",
                     toolkit.home / "lib" / (platform.cpu.family + "-linux-gnu")});
  toolkit.library_dirs = usable_folders(libraries);

  for (const fs::path& wheel : platform.torch.nvidia_dirs) libraries.push_back(wheel / "lib");
  const unsigned major = Version(toolkit.version).first();
  for (const fs::path& folder : usable_folders(libraries)) {
    const Paths files = glob(folder, fmt::format("libcudart.so.{}*", major));
    if (toolkit.cudart.empty() && !files.empty()) toolkit.cudart = files.front();
    if (toolkit.device_runtime.empty() && is_file(folder / "libcudadevrt.a"))
      toolkit.device_runtime = folder / "libcudadevrt.a";
  }
  const Paths nvvm = glob(toolkit.home, "lib*/libnvvm.so.*");
  if (!nvvm.empty() && !is_file(toolkit.home / "nvvm/lib64/libnvvm.so")) toolkit.stray_nvvm = nvvm.front();
  includes.push_back(toolkit.home / "include");
  toolkit.has_math_headers = std::ranges::any_of(includes, [](const fs::path& p) { return is_file(p / "cusparse.h"); });
}

}  // namespace

Paths installed_nvccs(const Python& python) {
  Paths found;
  const auto add = [&](const fs::path& base, const char* pattern) {
    for (const fs::path& nvcc : glob(base, pattern)) {
      if (is_program(nvcc)) append_new(found, real_nvcc(nvcc));
    }
  };
  for (const fs::path& packages : python.search_path) add(packages, "nvidia/*/bin/nvcc");
  if (!python.environment.empty()) add(python.environment, "bin/nvcc");
  add(own_program().parent_path().parent_path(), "lib/python3*/site-packages/nvidia/*/bin/nvcc");
  for (const char* name : {"CUDA_PATH", "CONDA_PREFIX"}) {
    if (!variable(name).empty()) add(user_path(variable(name)), "bin/nvcc");
  }
  for (const fs::path& folder : variable_paths("PATH")) add(folder, "nvcc");
  for (const char* pattern : {"usr/local/cuda*/bin/nvcc", "opt/cuda*/bin/nvcc", "usr/bin/nvcc",
                              "opt/nvidia/hpc_sdk/Linux_*/*/cuda/*/bin/nvcc"}) {
    add("/", pattern);
  }
  return found;
}

Toolkit describe_toolkit(const fs::path& nvcc, const Platform& platform, const Compiler& compiler,
                         const fs::path& scratch) {
  Toolkit toolkit;
  toolkit.nvcc = real_nvcc(nvcc);
  toolkit.home = toolkit.nvcc.parent_path().parent_path();
  const auto ask = [&](Strings arguments) {
    arguments.insert(arguments.begin(), toolkit.nvcc);
    return run(compiler_command(arguments, scratch));
  };
  const Outcome banner = ask({"--version"});
  toolkit.version = search("release ([0-9]+\\.[0-9]+)", banner.output).value_or(Strings(2))[1];
  if (!banner.ok() || toolkit.version.empty()) {
    toolkit.problem = {fmt::format("`{} --version` gave no version: it {}", nvcc.string(), banner.summary()),
                       "install the CUDA toolkit again, or name another with --cuda-home"};
    return toolkit;
  }
  Strings dry_run = {"--dryrun", "-c", "probe.cu"};
  if (!compiler.problem) append(dry_run, {"-ccbin", plain_path_in(scratch, compiler.path)});
  read_toolkit_folders(ask(dry_run).output, platform, toolkit);
  return toolkit;
}

std::vector<Toolkit> rank_toolkits(std::vector<Toolkit> toolkits, const std::string& torch_cuda) {
  const Version wanted(torch_cuda);
  std::erase_if(toolkits, [&](const Toolkit& t) { return t.problem || Version(t.version).first() != wanted.first(); });
  std::ranges::stable_sort(toolkits, {}, [&](const Toolkit& toolkit) {
    const unsigned minor = Version(toolkit.version).second();
    return minor <= wanted.second() ? wanted.second() - minor : minor;
  });
  return toolkits;
}

}  // namespace opsbuild
