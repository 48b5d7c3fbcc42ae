#include "machine/probe.hpp"

#include <fmt/format.h>

#include <future>

#include "machine/compiler.hpp"
#include "machine/cpu.hpp"
#include "machine/deepspeed.hpp"
#include "machine/driver.hpp"
#include "machine/ninja.hpp"
#include "machine/resources.hpp"
#include "support/plain_paths.hpp"

namespace opsbuild {
namespace {

void find_libraries(const std::vector<Op>& ops, Machine& machine, const fs::path& scratch) {
  const auto look_for = [&](const Settings& settings) {
    for (const std::string& library : linked_libraries(settings)) {
      const Strings query = library_query(library, settings.link_flags);
      if (!machine.libraries.contains(query)) machine.libraries[query] = probe_library(machine, query, scratch);
    }
  };
  for (const Op& op : ops) {
    look_for(op.settings);
    if (op.cuda && machine.cuda_wanted) look_for(merged(op.settings, *op.cuda));
  }
}

void probe_compilers(const ToolchainRequest& request, const std::vector<Op>& ops, Machine& machine) {
  const ScratchFolder scratch(folder_for_nvcc(request.scratch_parent));
  probe_ninja(machine, scratch.path());
  machine.compiler = probe_compiler(machine, scratch.path());
  if (machine.cuda_wanted) machine.toolkit = probe_toolkit(request.toolkit, machine, scratch.path());
  if (!machine.compiler.problem) find_libraries(ops, machine, scratch.path());
}

}  // namespace

Machine probe_host(const Target& target) {
  Machine machine;
  probe_target(target, machine);
  machine.deepspeed.accelerator = named_accelerator(machine.deepspeed);
  machine.cpu = probe_cpu();
  machine.variables = read_variables();
  machine.resources = probe_resources();
  return machine;
}

void probe_toolchain(const ToolchainRequest& request, const std::vector<Op>& ops, Machine& machine) {
  machine.cuda_wanted = wants_cuda(machine.torch, request.no_cuda);
  std::future<Driver> driver = std::async(std::launch::async, probe_driver);
  try {
    probe_compilers(request, ops, machine);
  } catch (const fs::filesystem_error& error) {
    const Problem problem = {fmt::format("the compilers cannot be tried: writing in {} failed: {}",
                                         request.scratch_parent.string(), error.code().message()),
                             fmt::format("make room on {}, or name another folder with --build-dir or TMPDIR",
                                         mount_point(request.scratch_parent).string()),
                             "disk-full"};
    machine.compiler.problem = machine.toolkit.problem = problem;
    if (machine.ninja.empty()) machine.ninja_problem = problem;
  }
  machine.driver = driver.get();
}

void probe_libraries(const std::vector<Op>& ops, const fs::path& scratch_parent, Machine& machine) {
  if (!machine.compiler.problem && !ops.empty()) find_libraries(ops, machine, ScratchFolder(scratch_parent).path());
}

}  // namespace opsbuild
