#include "machine/platform.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <link.h>

#include <utility>

#include "machine/child_result.hpp"
#include "machine/compiler.hpp"
#include "machine/cpu.hpp"
#include "machine/resources.hpp"
#include "machine/torch.hpp"
#include "support/console.hpp"
#include "support/dependencies.hpp"
#include "support/elf.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

Paths python_candidates() {
  Paths candidates;
  const auto add = [&](const fs::path& python) {
    if (is_program(python)) append_new(candidates, python);
  };
  add(own_program().parent_path() / "python3");
  for (const char* active : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (!variable(active).empty()) add(user_path(variable(active)) / "bin/python3");
  }
  add(find_program("python3"));
  return candidates;
}

void read_runtimes(const Json& facts, Runtimes& runtimes) {
  for (const std::string& file : facts.value("runtimes", Strings())) {
    const Elf library = try_read_elf(file, Symbols::skip).value_or(Elf());
    if (!library.soname.empty()) runtimes.libraries.emplace(library.soname, file);
    if (library.soname != "libstdc++.so.6") continue;
    runtimes.libstdcxx = file;
    runtimes.glibcxx = highest_version(library.defined_versions, "GLIBCXX_");
  }
}

DeepSpeed read_deepspeed(const Json& facts) {
  return {.root = facts.value("root", ""),
          .version = facts.value("version", ""),
          .git_hash = facts.value("git_hash", ""),
          .git_branch = facts.value("git_branch", ""),
          .wheel_torch = facts.value("wheel_torch", ""),
          .wheel_cuda = facts.value("wheel_cuda", ""),
          .named_accelerator =
              facts.value("reads_accelerator_variable", false) ? lowercase(variable("DS_ACCELERATOR")) : "",
          .falls_back_to_cpu = facts.value("falls_back_to_cpu", true)};
}

void read_python(const Json& facts, Platform& platform) {
  Python& python = platform.python;
  python.executable = facts.value("executable", python.executable.string());
  python.version = facts.value("version", "");
  python.abiflags = facts.value("abiflags", "");
  python.environment = facts.value("environment", "");
  python.base_environment = facts.value("base_environment", "");
  python.site_packages = facts.value("site_packages", "");
  for (const std::string& entry : facts.value("search_path", Strings())) python.search_path.emplace_back(entry);
  python.include_dir = facts.value("include_dir", "");
  python.has_headers = is_file(python.include_dir / "Python.h");
  python.loader = facts.value("loader", "");
  read_runtimes(facts, platform.runtimes);

  platform.deepspeed = read_deepspeed(facts.value("deepspeed", Json::object()));

  const std::string pip = shell_quote(python.executable.string()) + " -m pip install";
  const Json torch = facts.value("torch", Json::object());
  platform.torch.root = torch.value("root", "");
  platform.torch.version = torch.value("version", "");
  platform.torch.cuda = torch.value("cuda", "");
  platform.torch.hip = torch.value("hip", "");
  if (platform.torch.root.empty()) {
    platform.torch.problem = {"torch is not installed for " + python.executable.string(),
                              fmt::format("install it with `{} torch`, or name another Python with --python", pip)};
  } else if (platform.torch.version.empty()) {
    platform.torch.problem = {fmt::format("{} is not a whole torch: its version.py is missing or cannot be read",
                                          platform.torch.root.string()),
                              fmt::format("install it again with `{} --force-reinstall torch`", pip)};
  } else {
    read_torch_files(platform.torch, python);
  }
}

Platform ask_python(const fs::path& executable) {
  Platform found;
  found.python.executable = executable;
  const Outcome outcome = run({{executable, own_file("python/opsbuild/_scripts/describe.py")}});
  if (const std::optional<Json> facts = find_result(outcome.output)) {
    read_python(*facts, found);
  } else {
    found.python.problem = {fmt::format("{} does not work as a Python: it {}", executable.string(), outcome.summary()),
                            "name a Python 3.8 or later that has torch, with --python"};
  }
  return found;
}

Platform choose_python(const std::string& named) {
  Platform chosen;
  Paths candidates = python_candidates();
  if (!named.empty()) {
    const fs::path python = find_program(is_folder(user_path(named) / "bin") ? named + "/bin/python3" : named);
    candidates = python.empty() ? Paths() : Paths{python};
  }
  chosen.python.problem = {named.empty() ? "no Python was found: there is no python3 on PATH"
                                         : fmt::format("--python `{}` is not a program", named),
                           "name the Python that has torch with --python, or a plain libtorch with --torch"};
  for (const fs::path& candidate : candidates) {
    chosen = ask_python(candidate);
    if (!chosen.torch.root.empty()) break;
  }
  if (chosen.python.problem) chosen.torch.problem = chosen.python.problem;
  return chosen;
}

Platform without_python(const std::string& libtorch) {
  Platform found;
  found.torch = read_libtorch(user_path(libtorch));
  read_runtimes(find_result(run({{own_program(), "__runtimes"}}).output).value_or(Json::object()), found.runtimes);
  return found;
}

// Adds the libraries that importing torch loads to those of Python itself, and reads the symbol versions of all.
void add_torchs_libraries(const Torch& torch, Runtimes& runtimes) {
  const auto add = [&](const std::string& name, const fs::path& file) {
    if (file.empty() || !runtimes.libraries.emplace(name, file).second) return;
    runtimes.versions[name] = try_read_elf(file, Symbols::skip).value_or(Elf()).defined_versions;
  };
  for (const auto& [name, file] : std::exchange(runtimes.libraries, {})) add(name, file);
  for (const char* name : {"libtorch_global_deps.so", "libtorch.so", "libtorch_python.so"}) {
    const fs::path file = torch_library(torch, name);
    add(name, file);
    for (const Dependency& found : added_dependencies(file, runtimes.libraries, torch.nvidia_dirs, Symbols::skip)) {
      add(found.name, found.file);
    }
  }
}

}  // namespace

Platform probe_platform(const TorchChoice& choice) {
  Platform platform = choice.libtorch.empty() ? choose_python(choice.python) : without_python(choice.libtorch);
  platform.runtimes.glibc = gnu_get_libc_version();
  add_torchs_libraries(platform.torch, platform.runtimes);
  platform.cpu = probe_cpu();
  platform.variables = read_variables();
  platform.resources = probe_resources();
  return platform;
}

int print_runtimes() {
  void* const library = dlopen("libstdc++.so.6", RTLD_LAZY);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return 1;
  print_data(result_line({{"runtimes", Strings{map->l_name}}}));
  return 0;
}

}  // namespace opsbuild
