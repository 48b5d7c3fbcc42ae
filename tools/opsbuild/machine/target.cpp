#include "machine/target.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <link.h>

#include "machine/child_result.hpp"
#include "machine/libraries.hpp"
#include "machine/torch.hpp"
#include "support/console.hpp"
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

void read_python(const Json& facts, Machine& machine) {
  Python& python = machine.python;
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
  read_runtimes(facts, machine.runtimes);

  const Json deepspeed = facts.value("deepspeed", Json::object());
  machine.deepspeed = {deepspeed.value("root", ""),        deepspeed.value("version", ""),
                       deepspeed.value("git_hash", ""),    deepspeed.value("git_branch", ""),
                       deepspeed.value("wheel_torch", ""), deepspeed.value("wheel_cuda", "")};

  const std::string pip = shell_quote(python.executable.string()) + " -m pip install";
  const Json torch = facts.value("torch", Json::object());
  machine.torch.root = torch.value("root", "");
  machine.torch.version = torch.value("version", "");
  machine.torch.cuda = torch.value("cuda", "");
  machine.torch.hip = torch.value("hip", "");
  if (machine.torch.root.empty()) {
    machine.torch.problem = {"torch is not installed for " + python.executable.string(),
                             fmt::format("install it with `{} torch`, or name another Python with --python", pip)};
  } else if (machine.torch.version.empty()) {
    machine.torch.problem = {fmt::format("{} is not a whole torch: its version.py is missing or cannot be read",
                                         machine.torch.root.string()),
                             fmt::format("install it again with `{} --force-reinstall torch`", pip)};
  } else {
    read_torch_files(machine.torch, python);
  }
}

Machine ask_python(const fs::path& executable) {
  Machine found;
  found.python.executable = executable;
  const Outcome outcome = run({{executable, own_file("python/opsbuild/_probes/describe.py")}});
  if (const std::optional<Json> facts = find_result(outcome.output)) {
    read_python(*facts, found);
  } else {
    found.python.problem = {fmt::format("{} does not work as a Python: it {}", executable.string(), outcome.summary()),
                            "name a Python 3.8 or later that has torch, with --python"};
  }
  return found;
}

Machine choose_python(const std::string& named) {
  Machine chosen;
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

}  // namespace

void probe_target(const Target& target, Machine& machine) {
  if (target.torch_dir.empty()) {
    const Machine found = choose_python(target.python);
    machine.python = found.python;
    machine.torch = found.torch;
    machine.deepspeed = found.deepspeed;
    machine.runtimes = found.runtimes;
  } else {
    machine.torch = read_libtorch(user_path(target.torch_dir));
    read_runtimes(find_result(run({{own_program(), "__runtimes"}}).output).value_or(Json::object()), machine.runtimes);
  }
  machine.runtimes.glibc = gnu_get_libc_version();
  find_torchs_libraries(machine);
}

int print_runtimes() {
  void* const library = dlopen("libstdc++.so.6", RTLD_LAZY);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return 1;
  print_data(result_line({{"runtimes", Strings{map->l_name}}}));
  return 0;
}

}  // namespace opsbuild
