#include "machine/toolchain.hpp"

#include <fmt/format.h>

#include <future>

#include "machine/compiler.hpp"
#include "machine/driver.hpp"
#include "machine/ninja.hpp"
#include "support/plain_paths.hpp"

namespace opsbuild {
namespace {

Problem cannot_write(const fs::path& folder, const fs::filesystem_error& error) {
  return {
      fmt::format("the compilers cannot be tried: writing in {} failed: {}", folder.string(), error.code().message()),
      fmt::format("make room on {}, or name another folder with --build-dir or TMPDIR", mount_point(folder).string()),
      file_problem(error).kind};
}

}  // namespace

Machine probe_machine(const Platform& platform, const ToolchainRequest& request) {
  std::future<Driver> driver = std::async(std::launch::async, probe_driver);
  const bool cuda_wanted = wants_cuda(platform.torch, request.cuda);
  Ninja ninja;
  Compiler compiler;
  Toolkit toolkit;
  try {
    const ScratchFolder scratch(folder_for_nvcc(request.scratch_parent));
    const auto find_ninja = [&] { ninja = probe_ninja(platform.python, scratch.path()); };
    std::future<void> ninja_found = std::async(std::launch::async, find_ninja);
    compiler = probe_compiler(platform, scratch.path(), request.toolkit.proofs);
    if (cuda_wanted) toolkit = probe_toolkit(request.toolkit, platform, compiler, scratch.path());
    ninja_found.get();
  } catch (const fs::filesystem_error& error) {
    const Problem problem = cannot_write(request.scratch_parent, error);
    compiler.problem = toolkit.problem = problem;
    if (ninja.path.empty()) ninja.problem = problem;
  }
  return {platform, cuda_wanted, driver.get(), ninja, compiler, toolkit};
}

Machine with_toolkit_probed(Machine machine, const ToolchainRequest& request) {
  try {
    const ScratchFolder scratch(folder_for_nvcc(request.scratch_parent));
    machine.toolkit = probe_toolkit(request.toolkit, machine, machine.compiler, scratch.path());
  } catch (const fs::filesystem_error& error) {
    machine.toolkit.problem = cannot_write(request.scratch_parent, error);
  }
  return machine;
}

}  // namespace opsbuild
