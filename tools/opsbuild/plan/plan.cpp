#include "plan/plan.hpp"

#include <fmt/format.h>

#include "plan/commands.hpp"
#include "plan/gpu_targets.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

std::optional<Problem> missing_library(const Op& op, const Settings& settings, const Machine& machine) {
  for (const std::string& library : settings.libraries) {
    const auto found = machine.libraries.find(library_query(library, settings.link_flags));
    if (found != machine.libraries.end() && !found->second.file.empty()) continue;
    if (library.starts_with("lib")) {
      return Problem{fmt::format("the linker cannot find lib{}.so", library),
                     fmt::format("write \"{}\" in `libraries`, without the `lib`", library.substr(3))};
    }
    if (library == "curand") {
      return Problem{"the linker cannot find libcurand.so",
                     fmt::format("install it with `{}`, or as your toolkit's libcurand-dev",
                                 toolkit_install_command("curand", machine.torch.cuda))};
    }
    return Problem{fmt::format("the linker cannot find lib{}.so", library),
                   fmt::format("install its development package (often lib{}-dev), or add its folder to {} as -L",
                               library, op.harvested ? "LDFLAGS" : "link_flags")};
  }
  return std::nullopt;
}

std::optional<Problem> unmet_need(const OpPlan& plan, const Machine& machine) {
  const Op& op = plan.op;
  if (machine.torch.problem) return machine.torch.problem;
  if (plan.abi == op.abi && before_release(machine.torch.version, op.min_torch)) {
    return Problem{fmt::format("it needs torch {} or later, and this is {}", op.min_torch, machine.torch.version),
                   op.abi == Abi::stable ? "upgrade torch; the stable ABI is not in older ones" : "upgrade torch"};
  }
  if (machine.compiler.problem) return machine.compiler.problem;
  if (plan.abi == Abi::python && machine.python.executable.empty()) {
    return Problem{"it is a Python module, and --torch builds with no Python", "use --python in place of --torch"};
  }
  if (plan.abi == Abi::python && !machine.python.has_headers) {
    return Problem{
        fmt::format("it is a Python module, and there is no Python.h in {}", machine.python.include_dir.string()),
        fmt::format("install Python's headers: `apt install python3-dev` (or python{}-dev)",
                    Version(machine.python.version).two_parts())};
  }
  if (op.harvested && op.harvested->obstacle) return op.harvested->obstacle;
  return missing_library(op, op.settings, machine);
}

Problem cuda_unwanted(const Machine& machine) {
  if (!machine.torch.cuda.empty()) return {"it requires CUDA, and --no-cuda is set", "leave out --no-cuda"};
  return {fmt::format("it requires CUDA, and torch {} was built without it", machine.torch.version),
          "install a CUDA build of torch; no toolkit can make up for that"};
}

// Code that needs an `a` or `f` architecture compiles for no plain one, and so has no PTX either.
Archs archs_from(const Arch& lowest, const Archs& wanted) {
  Archs archs;
  for (const Arch& arch : wanted) {
    if (arch.number < lowest.number) continue;
    if (lowest.suffix.empty()) {
      archs.push_back(arch);
    } else if (!arch.suffix.empty() || lowest.cubin_runs_on(arch.number, "")) {
      archs.push_back({arch.number, arch.suffix.empty() ? lowest.suffix : arch.suffix});
    }
  }
  return normalized(archs);
}

// Sets the op's architectures, or returns why it gets no CUDA code.
std::optional<Problem> add_cuda(OpPlan& plan, const GpuTargets& targets, const Machine& machine) {
  const Op& op = plan.op;
  plan.loses_cuda = targets.problem.has_value();
  if (targets.problem) return targets.problem;
  if (auto missing = op.cuda ? missing_library(op, merged(op.settings, *op.cuda), machine) : std::nullopt) {
    plan.loses_cuda = !op.harvested;
    return missing;
  }
  const Arch lowest = parse_arch(op.min_arch).value_or(Arch());
  plan.archs = archs_from(lowest, targets.archs);
  if (!plan.archs.empty()) return std::nullopt;
  return Problem{fmt::format("it needs GPU architecture {}{}, and the build is for {}", op.min_arch,
                             lowest.suffix.empty() ? " or later" : "", join_prose(arch_texts(targets.archs))),
                 fmt::format("to build for other GPUs, add `--arch {}`", op.min_arch)};
}

OpPlan decide(const Op& op, const GpuTargets& targets, const Machine& machine) {
  OpPlan plan;
  plan.op = op;
  plan.abi = op.fallback_abi && before_release(machine.torch.version, op.min_torch) ? *op.fallback_abi : op.abi;
  if (op.harvested && !op.harvested->exists) {
    plan.applies = false;
    plan.skip = op.harvested->obstacle;
    return plan;
  }
  if (op.requires_cuda() && !machine.cuda_wanted) {
    plan.applies = false;
    plan.skip = cuda_unwanted(machine);
    return plan;
  }
  plan.skip = unmet_need(plan, machine);
  if (!op.can_use_cuda() || !machine.cuda_wanted) return plan;
  if (plan.skip) {
    plan.loses_cuda = !op.harvested || machine.compiler.problem;  // few jobs use all of DeepSpeed's ops
    return plan;
  }
  (op.requires_cuda() ? plan.skip : plan.cuda_skip) = add_cuda(plan, targets, machine);
  return plan;
}

std::optional<Problem> loss_of_bf16(const std::vector<OpPlan>& ops) {
  Strings names;
  Archs newer;
  for (const OpPlan& plan : ops) {
    if (!plan.op.harvested || !plan.op.harvested->without_bf16 || plan.archs.empty()) continue;
    names.push_back("`" + plan.op.name + "`");
    for (const Arch& arch : plan.archs) {
      if (arch.number >= kFirstGpuWithBf16) append_new(newer, Arch{arch.number, arch.suffix});
    }
  }
  if (newer.empty()) return std::nullopt;
  return Problem{fmt::format("DeepSpeed leaves bf16 out of {} when it builds for a GPU below 8.0, so this build is "
                             "served only where there is one",
                             join_prose(names)),
                 fmt::format("for the others, build again with `--arch \"{}\"`; the prefix keeps both",
                             join(arch_texts(newer), ";"))};
}

}  // namespace

Plan make_plan(const std::vector<Op>& ops, const Machine& machine, const PlanOptions& options) {
  const GpuTargets targets = machine.cuda_wanted ? choose_gpu_targets(options.archs, machine) : GpuTargets();
  Plan plan;
  for (const Op& op : ops) {
    OpPlan op_plan = decide(op, targets, machine);
    if (!op_plan.skip) write_commands(op_plan, plan, machine, options);
    if (!op_plan.archs.empty()) {
      plan.arch_note = targets.note;
      plan.arch_warnings = targets.warnings;
    }
    plan.ops.push_back(std::move(op_plan));
  }
  if (const std::optional<Problem> loss = loss_of_bf16(plan.ops)) plan.arch_warnings.push_back(*loss);
  const bool any_cuda = std::ranges::any_of(ops, &Op::can_use_cuda);
  if (any_cuda && machine.torch.cuda.empty() && !machine.torch.problem) {
    plan.arch_note = fmt::format("torch {} was built without CUDA, so CUDA code is left out", machine.torch.version);
  }
  return plan;
}

}  // namespace opsbuild
