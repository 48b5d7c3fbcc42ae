#include "plan/targets.hpp"

#include <fmt/format.h>

#include "support/version.hpp"

namespace opsbuild {
namespace {

// For hints only: what nvcc has is always asked of nvcc.
std::string toolkit_with(const Arch& arch) {
  if (arch.number < 50) return "CUDA 11 or older";
  if (arch.number < 75) return "CUDA 12 or older";
  if (arch.number == 101) return "CUDA 12.8 or 12.9";
  if (arch.number == 88 || arch.number == 110) return "CUDA 13.0 or later";
  if (arch.suffix == "f" || arch.number == 103 || arch.number == 121) return "CUDA 12.9 or later";
  if (arch.number == 100 || arch.number == 120) return "CUDA 12.8 or later";
  if (arch.number == 90 && !arch.suffix.empty()) return "CUDA 12.0 or later";
  if (arch.number == 89 || arch.number == 90) return "CUDA 11.8 or later";
  return "a newer CUDA toolkit, if there is such a GPU";
}

Archs plain_archs(const Toolkit& toolkit) {
  Archs archs = toolkit.archs;
  std::erase_if(archs, [](const Arch& arch) { return !arch.suffix.empty(); });
  return archs;
}

bool can_compile(const Toolkit& toolkit, const Arch& arch) {
  return has_item(toolkit.archs, Arch{arch.number, arch.suffix});
}

Problem not_in_nvcc(const Arch& arch, const std::string& whose, const Toolkit& toolkit) {
  return {fmt::format("nvcc {} cannot compile for {}{}{}; it has {}", toolkit.version, arch.capability(), arch.suffix,
                      whose, join_prose(arch_texts(plain_archs(toolkit)))),
          fmt::format("use {}, with a torch of that CUDA major, or choose others with --arch", toolkit_with(arch)),
          Kind::arch_not_in_nvcc};
}

// The closest that nvcc has below a GPU that it does not know: machine code of the same major, else PTX.
std::optional<Arch> stand_in_for(int gpu, const Machine& machine) {
  std::optional<Arch> cubin;
  std::optional<Arch> ptx;
  for (const Arch& arch : plain_archs(machine.toolkit)) {
    if (arch.cubin_runs_on(gpu, machine.torch.cuda)) cubin = arch;
    if (arch.number < gpu) ptx = Arch{.number = arch.number, .suffix = "", .ptx = true};
  }
  return cubin ? cubin : ptx;
}

void add_visible_gpus(GpuTargets& targets, const Machine& machine) {
  const Toolkit& toolkit = machine.toolkit;
  for (size_t index = 0; index < machine.driver.gpus.size(); ++index) {
    const Gpu& gpu = machine.driver.gpus[index];
    const Arch own{gpu.capability, ""};
    if (!torch_can_use(gpu, machine)) {
      targets.warnings.push_back({fmt::format("GPU {} ({}, {}) is left out, because torch {} has no code for it", index,
                                              gpu.name, own.capability(), machine.torch.version),
                                  "hide it from your jobs with CUDA_VISIBLE_DEVICES"});
      continue;
    }
    const std::optional<Arch> arch = can_compile(toolkit, own) ? own : stand_in_for(gpu.capability, machine);
    if (!arch) {
      targets.problem = not_in_nvcc(own, fmt::format(", the architecture of GPU {} ({})", index, gpu.name), toolkit);
      return;
    }
    targets.archs.push_back(*arch);
    if (*arch == own) continue;
    append_new(targets.warnings,
               {fmt::format("the {} ({}) is newer than nvcc {}, so it gets {} for {}", gpu.name, own.capability(),
                            toolkit.version, arch->ptx ? "PTX" : "machine code", arch->capability()),
                fmt::format("for code of its own, use {}", toolkit_with(own))});
  }
}

Archs default_archs(const Machine& machine) {
  Archs archs = machine.torch.archs;
  std::erase_if(archs, [&](const Arch& arch) { return !can_compile(machine.toolkit, arch); });
  if (!archs.empty()) return archs;
  for (const Arch& arch : plain_archs(machine.toolkit)) {  // a plain libtorch does not say; one cubin a major does
    if (archs.empty() || archs.back().number / 10 != arch.number / 10) archs.push_back(arch);
  }
  return archs;
}

GpuTargets choose_gpu_targets(const Archs& requested, const Machine& machine) {
  GpuTargets targets;
  targets.are_guessed = requested.empty() && machine.driver.gpus.empty();
  targets.problem = machine.toolkit.problem;
  if (targets.problem) return targets;
  if (!requested.empty()) {
    targets.archs = requested;
    for (const Arch& arch : requested) {
      if (!targets.problem && !can_compile(machine.toolkit, arch))
        targets.problem = not_in_nvcc(arch, "", machine.toolkit);
    }
  } else if (!machine.driver.gpus.empty()) {
    add_visible_gpus(targets, machine);
  } else {
    targets.archs = default_archs(machine);
  }
  if (!targets.problem && targets.archs.empty()) {
    targets.problem = {machine.toolkit.nvcc.string() + " lists no GPU architectures", "use CUDA 11.1 or later"};
  }
  if (targets.problem) return targets;

  targets.archs = normalized(targets.archs);
  targets.archs.back().ptx = true;
  if (targets.are_guessed) {
    targets.note =
        fmt::format("no GPU is visible, so CUDA code is built for {} list, {}; choose with --arch",
                    machine.torch.archs.empty() ? "nvcc's" : "torch's own", join_prose(arch_texts(targets.archs)));
  }
  return targets;
}

Strings cpu_level_flags(const std::string& level, const Machine& machine) {
  if (level == "native") return {machine.cpu.family == "x86_64" ? "-march=native" : "-mcpu=native"};
  if (machine.cpu.family != "x86_64") return {};
  const int number = level.empty() ? std::min(machine.cpu.level, 3) : level == "x86-64" ? 1 : level.back() - '0';
  if (number <= 1) return {"-march=x86-64"};
  if (!older(machine.compiler.version, machine.compiler.is_clang ? "12" : "11")) {
    return {fmt::format("-march=x86-64-v{}", number)};
  }
  Strings flags = {"-march=x86-64", "-msse4.2", "-mpopcnt", "-mcx16"};  // the levels, for compilers without their names
  if (number >= 3) append(flags, {"-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mlzcnt", "-mmovbe"});
  if (number >= 4) append(flags, {"-mavx512f", "-mavx512bw", "-mavx512cd", "-mavx512dq", "-mavx512vl"});
  return flags;
}

// Later flags win: the default level gives way to CXXFLAGS, and that to --cpu.
Strings cxxflags_with_level(const TargetRequest& request, const Machine& machine) {
  Strings flags = machine.compiler.cxx_flags;
  const Strings level = cpu_level_flags(request.cpu, machine);
  flags.insert(request.cpu.empty() ? flags.begin() : flags.end(), level.begin(), level.end());
  return flags;
}

}  // namespace

Targets choose_targets(const TargetRequest& request, const Machine& machine) {
  Targets targets{.gpus = {}, .cxx_flags = cxxflags_with_level(request, machine)};
  if (!request.cpu.empty()) targets.named_cpu_flags = cpu_level_flags(request.cpu, machine);
  if (request.arch_problem) {
    targets.gpus.problem = request.arch_problem;
  } else if (machine.cuda_wanted) {
    Archs asked;
    Strings left_out;
    for (const Arch& arch : request.archs) {
      if (!request.may_leave_out_archs || can_compile(machine.toolkit, arch)) {
        asked.push_back(arch);
      } else {
        left_out.push_back(arch.capability() + arch.suffix);
      }
    }
    targets.gpus = choose_gpu_targets(asked, machine);
    targets.gpus.are_named = request.archs_are_named;
    if (request.archs_are_named) targets.gpus.typed = asked;
    if (!left_out.empty()) targets.gpus.warnings.push_back(archs_left_out(left_out, machine.toolkit));
  }
  return targets;
}

Problem archs_left_out(const Strings& archs, const Toolkit& toolkit) {
  const bool is_one = archs.size() == 1;
  return {fmt::format("GPU architecture{} {} {} left out, because nvcc {} cannot compile for {}", is_one ? "" : "s",
                      join_prose(archs), is_one ? "is" : "are", toolkit.version, is_one ? "it" : "them"),
          "for such a GPU, use a torch and a toolkit of a CUDA version that has it", Kind::arch_not_in_nvcc};
}

std::string parse_cpu_level(const std::string& text, const std::string& family) {
  std::string level = replace_all(lowercase(clean_value(text)), "_", "-");
  if (level == "x86-64-v1") level = "x86-64";
  Strings levels = {"native"};
  if (family == "x86_64") levels = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "native"};
  if (level.empty() || has_item(levels, level)) return level;
  throw usage_error(fmt::format("--cpu `{}` is not a CPU level for {}", text, family),
                    "use " + join_prose(levels, "or"));
}

}  // namespace opsbuild
