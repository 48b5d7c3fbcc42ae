#include "plan/plan.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "plan/commands.hpp"
#include "plan/project_archs.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

std::optional<Problem> missing_library(const Op& op, const Settings& settings, const PlanContext& context) {
  for (const std::string& name : settings.dependencies) {
    if (const std::optional<Problem>& problem = context.libraries.packages.at(name).problem) return problem;
  }
  for (const std::string& library : settings.libraries) {
    const auto found = context.libraries.linked.find(library_query(library, settings.link_flags));
    if (found != context.libraries.linked.end() && !found->second.file.empty()) continue;
    if (found != context.libraries.linked.end() && !found->second.elsewhere.empty()) {
      const fs::path& file = found->second.elsewhere;
      const std::string folder = file.parent_path();
      const Fix fix(Action::add_link_flags, {"-L" + folder, "-Wl,-rpath," + folder});
      return Problem{fmt::format("the linker cannot find lib{}.so, but there is {}", library, file.string()),
                     worded(fix, op.origin.defined_by) + "; with that, the linker finds it", Kind::dev_package_missing,
                     true};
    }
    if (found != context.libraries.linked.end() && !found->second.similar.empty()) {
      const fs::path& file = found->second.similar;
      return Problem{fmt::format("the linker cannot find lib{}, but there is {}", library, file.string()),
                     fmt::format("{}link \"{}\" in its place, or install the package that has lib{}", kUntried,
                                 file.stem().string().substr(3), library),
                     Kind::dev_package_missing};
    }
    if (library.starts_with("lib")) {
      return Problem{fmt::format("the linker cannot find lib{}.so", library),
                     fmt::format("write \"{}\", without the `lib`", library.substr(3))};
    }
    if (library == "curand") {
      return Problem{"the linker cannot find libcurand.so",
                     fmt::format("install it with `{}`, or as your toolkit's libcurand-dev",
                                 toolkit_install_command("curand", context.machine.torch.cuda)),
                     Kind::dev_package_missing};
    }
    const Guess guess = diagnose_missing_library(library, context.machine);
    Problem problem = guess.finding.told(op.origin.defined_by);
    if (guess.trust == Trust::none) problem.fix.insert(0, kUntried);
    return problem;
  }
  return std::nullopt;
}

std::optional<Problem> unmet_need(const OpPlan& plan, const PlanContext& context) {
  const Machine& machine = context.machine;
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
                    Version(machine.python.version).two_parts()),
        Kind::dev_package_missing};
  }
  if (op.obstacle) return op.obstacle;
  return missing_library(op, op.settings, context);
}

Problem cuda_unwanted(const Machine& machine) {
  if (!machine.torch.cuda.empty()) return {"it requires CUDA, and --no-cuda is set", "leave out --no-cuda"};
  return {fmt::format("it requires CUDA, and torch {} was built without it", machine.torch.version),
          "install a CUDA build of torch; no toolkit can make up for that", Kind::torch_cpu_only};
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
std::optional<Problem> add_cuda(OpPlan& plan, const PlanContext& context) {
  const GpuTargets& targets = context.targets.gpus;
  const Op& op = plan.op;
  plan.loses_cuda = targets.problem.has_value();
  if (targets.problem) return targets.problem;
  if (auto missing = op.cuda ? missing_library(op, settings_with_cuda(op), context) : std::nullopt) {
    plan.loses_cuda = !op.is_optional;
    return missing;
  }
  const Arch lowest = parse_arch(op.min_arch).value_or(Arch());
  plan.archs = archs_from(lowest, targets.archs);
  const Archs fixed = archs_of_all_groups(settings_with_cuda(op));
  const auto has_code = [&](const Arch& target) {
    return ServedGpus{fixed, {}}.has(target.number, context.machine.torch.cuda);
  };
  if (!fixed.empty() && !plan.archs.empty() && std::ranges::none_of(plan.archs, has_code)) {
    plan.archs.clear();
    return Problem{fmt::format("it is written for GPU architecture {}, and the build is for {}",
                               join_prose(arch_texts(fixed)), join_prose(arch_texts(targets.archs))),
                   fmt::format("to build for other GPUs, add `--arch {}`",
                               lowest_arch_of_group(fixed, context.machine).capability()),
                   Kind::arch_below_op};
  }
  if (!plan.archs.empty()) return std::nullopt;
  return Problem{fmt::format("it needs GPU architecture {}{}, and the build is for {}", op.min_arch,
                             lowest.suffix.empty() ? " or later" : "", join_prose(arch_texts(targets.archs))),
                 fmt::format("to build for other GPUs, add `--arch {}`", op.min_arch), Kind::arch_below_op};
}

}  // namespace

OpPlan assess(const Op& op, const PlanContext& context) {
  const Machine& machine = context.machine;
  OpPlan plan;
  plan.op = op;
  plan.abi = op.fallback_abi && before_release(machine.torch.version, op.min_torch) ? *op.fallback_abi : op.abi;
  if (op.is_placeholder || (op.requires_cuda() && !machine.cuda_wanted)) {
    plan.applies = false;
    plan.skip = op.is_placeholder ? op.obstacle : cuda_unwanted(machine);
    return plan;
  }
  plan.skip = unmet_need(plan, context);
  if (op.can_use_cuda() && machine.cuda_wanted && plan.skip) {
    plan.loses_cuda = !op.is_optional || machine.compiler.problem;
  } else if (op.can_use_cuda() && machine.cuda_wanted) {
    (op.requires_cuda() ? plan.skip : plan.cuda_skip) = add_cuda(plan, context);
  }
  if (!plan.skip && plan.archs.empty()) plan.skip = missing_library(op, plan.settings(), context);
  return plan;
}

Plan make_plan(const std::vector<Op>& ops, const PlanContext& context) {
  Plan plan;
  for (const Op& op : ops) {
    OpPlan op_plan = assess(op, context);
    if (!op_plan.skip) write_commands(op_plan, plan, context);
    if (!op_plan.archs.empty()) {
      plan.note = context.targets.gpus.note;
      for (const Problem& warning : context.targets.gpus.warnings) append_new(plan.warnings, warning);
    }
    plan.ops.push_back(std::move(op_plan));
  }
  const Torch& torch = context.machine.torch;
  if (std::ranges::any_of(ops, &Op::can_use_cuda) && torch.cuda.empty() && !torch.problem) {
    plan.note = fmt::format("torch {} was built without CUDA, so CUDA code is left out", torch.version);
  }
  return plan;
}

}  // namespace opsbuild
