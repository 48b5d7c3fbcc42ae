#include "prefix/fit.hpp"

#include <fmt/format.h>

#include "support/version.hpp"

namespace opsbuild {
namespace {

Archs read_archs(const Strings& texts) {
  Archs archs;
  for (const std::string& text : texts) archs.push_back(parse_arch(text).value());
  return archs;
}

bool has_cubin(const Needs& needs, int gpu, const Host& host) {
  return std::ranges::any_of(read_archs(needs.gpu_archs), [&](const Arch& arch) {
    return arch.cubin_runs_on(gpu, host.torch_cuda) && !has_item(needs.ptx_only.value_or(Strings()), arch.text());
  });
}

std::optional<Problem> torch_misfit(const Needs& needs, const Host& host, const std::string& again) {
  if (host.torch.empty()) return Problem{"it needs torch, and none was found", "install torch"};
  if (before_release(host.torch, needs.min_torch)) {
    return Problem{fmt::format("it needs torch {} or later, but this is torch {}", needs.min_torch, host.torch), again,
                   Kind::torch_changed};
  }
  if (!needs.torch.empty() && needs.torch != host.torch) {
    return Problem{fmt::format("it was built for torch {}, but this is torch {}", needs.torch, host.torch), again,
                   Kind::torch_changed};
  }
  if (!needs.torch.empty() && needs.torch_build != host.torch_build) {
    return Problem{fmt::format("it was built for another build of torch {}", needs.torch), again, Kind::torch_changed};
  }
  if (!needs.python.empty() && needs.python + needs.abiflags != host.python + host.abiflags) {
    return Problem{fmt::format("it was built for Python {}, but this is {}", needs.python + needs.abiflags,
                               host.python.empty() ? "a plain libtorch" : "Python " + host.python + host.abiflags),
                   again, Kind::python_mismatch};
  }
  if (!needs.cuda.empty() && Version(needs.cuda).first() != Version(host.torch_cuda).first()) {
    return Problem{fmt::format("it was built with CUDA {}, but torch {} has {}", needs.cuda, host.torch,
                               host.torch_cuda.empty() ? "no CUDA" : "CUDA " + host.torch_cuda),
                   again, host.torch_cuda.empty() ? Kind::torch_cpu_only : Kind::cuda_major_mismatch};
  }
  return std::nullopt;
}

std::optional<Problem> system_misfit(const Needs& needs, const Host& host, const std::string& again) {
  Strings lacking = needs.cpu_features;
  std::erase_if(lacking, [&](const std::string& feature) { return has_item(host.cpu_features, feature); });
  if (!lacking.empty())
    return Problem{fmt::format("it uses {}, which this CPU lacks", join_prose(lacking)), again, Kind::cpu_native};
  if (!host.glibc.empty() && older(host.glibc, needs.glibc)) {
    return Problem{fmt::format("it needs glibc {}, but this system has {}", needs.glibc, host.glibc),
                   again + ", on the oldest system that will run it", Kind::glibc_old};
  }
  if (!host.glibcxx.empty() && older(host.glibcxx, needs.glibcxx)) {
    return Problem{
        fmt::format("it needs GLIBCXX_{}, but the libstdc++ loaded here ends at {}", needs.glibcxx, host.glibcxx),
        "update libstdc++, or " + again, Kind::libstdcxx_old};
  }
  return std::nullopt;
}

// DeepSpeed's kernels do nothing at all, and say nothing, for a type that they were built without.
std::optional<Problem> bf16_misfit(const Needs& needs, const Host& host, const std::string& rebuild) {
  const std::vector<int> gpus = usable_gpus(host);
  if (!needs.without_bf16 || gpus.empty() || std::ranges::min(gpus) < kFirstGpuWithBf16) return std::nullopt;
  Archs own;
  for (const int gpu : gpus) own.push_back({gpu, ""});
  return Problem{"it was built for a GPU below 8.0, so DeepSpeed left out the bf16 code that the GPUs here would use",
                 fmt::format("add a build with `{} --arch \"{}\"`", rebuild, join(arch_texts(normalized(own)), ";"))};
}

Problem old_code(const Record& record, const std::string& rebuild) {
  const Needs& needs = record.needs;
  std::string command = rebuild;
  if (!needs.gpu_archs.empty()) command += fmt::format(" --arch \"{}\"", join(needs.gpu_archs, ";"));
  if (record.cuda_left_out) command += " --no-cuda";
  const auto has = [&](const char* feature) { return has_item(needs.cpu_features, feature); };
  if (needs.family == "x86_64" && !record.fingerprint)
    command += fmt::format(" --cpu x86-64{}", has("avx512f")  ? "-v4"
                                              : has("avx2")   ? "-v3"
                                              : has("sse4_2") ? "-v2"
                                                              : "");
  return {"its build for this machine holds old code, because a later build has found other sources",
          fmt::format("build that variant again with `{}`", command), Kind::stale_code};
}

bool can_use_a_gpu(const Host& host) {
  return !host.gpus.empty() && !host.torch_cuda.empty() &&
         Version(host.driver_cuda).first() >= Version(host.torch_cuda).first();
}

}  // namespace

Host host_of(const Platform& platform, const Driver& driver) {
  Host host = {.family = platform.cpu.family,
               .cpu_features = platform.cpu.features,
               .glibc = platform.runtimes.glibc,
               .glibcxx = platform.runtimes.glibcxx,
               .torch = platform.torch.version,
               .torch_build = platform.torch.build_id,
               .torch_cuda = platform.torch.cuda,
               .python = platform.python.version.empty() ? "" : Version(platform.python.version).two_parts(),
               .driver_cuda = driver.cuda,
               .gpus = {},
               .deepspeed = platform.deepspeed.version,
               .accelerator = platform.deepspeed.named_accelerator,
               .abiflags = platform.python.abiflags,
               .versions = platform.runtimes.versions,
               .torch_archs = arch_texts(platform.torch.archs)};
  for (const Gpu& gpu : driver.gpus) host.gpus.push_back(gpu.capability);
  // With no GPU in sight the accelerator stays open: this may be a build machine, whose jobs run elsewhere.
  if (host.accelerator.empty() && can_use_a_gpu(host)) host.accelerator = "cuda";
  return host;
}

std::vector<int> usable_gpus(const Host& host) {
  std::vector<int> gpus = host.gpus;
  std::erase_if(gpus,
                [&](int gpu) { return !is_usable_gpu(gpu, host.gpus, read_archs(host.torch_archs), host.torch_cuda); });
  return gpus;
}

std::optional<Problem> gpu_misfit(const Needs& needs, const Host& host, const std::string& rebuild) {
  if ((needs.cuda.empty() && needs.gpu_archs.empty()) || host.gpus.empty()) return std::nullopt;
  const unsigned major = Version(needs.cuda).first();
  if (Version(host.driver_cuda).first() < major) {
    static const std::map<unsigned, std::string> kFirstDriver = {{11, "450"}, {12, "525"}, {13, "580"}};
    return Problem{fmt::format("it needs a driver for CUDA {}, but this one supports CUDA {}", major, host.driver_cuda),
                   fmt::format("update the NVIDIA driver to {}, or install a torch built with CUDA {}",
                               kFirstDriver.contains(major) ? kFirstDriver.at(major) + " or later" : "a newer one",
                               Version(host.driver_cuda).first()),
                   Kind::driver_too_old};
  }
  if (needs.gpu_archs.empty()) return std::nullopt;  // it only calls CUDA's libraries
  const Archs archs = read_archs(needs.gpu_archs);
  std::vector<int> uncovered = usable_gpus(host);
  std::erase_if(uncovered, [&](int gpu) { return has_cubin(needs, gpu, host); });
  Archs covering;
  for (const Arch& arch : archs) covering.push_back({arch.number, arch.suffix});
  for (const int gpu : uncovered) covering.push_back({gpu, ""});
  const std::string fix =
      fmt::format("add this GPU with `{} --arch \"{}\"`", rebuild, join(arch_texts(normalized(covering)), ";"));
  for (size_t index = 0; index < host.gpus.size(); ++index) {
    const int gpu = host.gpus[index];
    if (!has_item(uncovered, gpu)) continue;
    const std::string which = fmt::format("GPU {} (compute capability {})", index, Arch{gpu, ""}.capability());
    if (std::ranges::none_of(archs, [&](const Arch& arch) {
          return arch.ptx_runs_on(gpu) || arch.cubin_runs_on(gpu, host.torch_cuda);
        })) {
      return Problem{fmt::format("it has no code for {}; it was built for {}", which, join_prose(needs.gpu_archs)), fix,
                     Kind::arch_not_built};
    }
    if (older(host.driver_cuda, needs.cuda)) {
      return Problem{fmt::format("it has only PTX for {}, from CUDA {}, and the driver reads PTX up to CUDA {}", which,
                                 needs.cuda, host.driver_cuda),
                     fix, Kind::ptx_too_new};
    }
  }
  return std::nullopt;
}

std::optional<Problem> version_misfit(const SymbolVersions& needed, const SymbolVersions& defined,
                                      const std::string& rebuild) {
  for (const auto& [library, versions] : needed) {
    const auto here = defined.find(library);
    for (const std::string& version : here == defined.end() || here->second.empty() ? Strings() : versions) {
      if (has_item(here->second, version)) continue;
      return Problem{fmt::format("it needs {}, which the {} loaded here lacks", version, library),
                     fmt::format("update that library, or build it again on this system with `{}`", rebuild),
                     Kind::symbol_version};
    }
  }
  return std::nullopt;
}

std::optional<Problem> deepspeed_misfit(const Needs& needs, const Host& host, const std::string& rebuild) {
  const std::string again = fmt::format("build it again with `{}`", rebuild);
  if (!needs.deepspeed.empty() && needs.deepspeed != host.deepspeed) {
    return Problem{fmt::format("it was built for DeepSpeed {}, but this Python has {}", needs.deepspeed,
                               host.deepspeed.empty() ? "none" : host.deepspeed),
                   again};
  }
  if (!needs.accelerator.empty() && !host.accelerator.empty() && needs.accelerator != host.accelerator) {
    return Problem{fmt::format("it was built for DeepSpeed's {} accelerator, but the one in use is {}",
                               needs.accelerator, host.accelerator),
                   again};
  }
  return std::nullopt;
}

std::optional<Problem> misfit(const Needs& needs, const Host& host, const std::string& rebuild) {
  const std::string again = fmt::format("build it again with `{}`", rebuild);
  if (needs.family != host.family) {
    return Problem{fmt::format("it was built for {}, but this machine is {}", needs.family, host.family), again,
                   Kind::cpu_family};
  }
  if (std::optional<Problem> problem = deepspeed_misfit(needs, host, rebuild)) return problem;
  if (std::optional<Problem> problem = torch_misfit(needs, host, again)) return problem;
  if (std::optional<Problem> problem = system_misfit(needs, host, again)) return problem;
  if (std::optional<Problem> problem = version_misfit(needs.versions, host.versions, rebuild)) return problem;
  if (std::optional<Problem> problem = bf16_misfit(needs, host, rebuild)) return problem;
  return gpu_misfit(needs, host, rebuild);
}

Choice choose_record(const std::vector<Record>& records, const Host& host, const std::string& rebuild) {
  const auto rank = [&](const Record& record) {
    const auto native = [&](int gpu) { return has_cubin(record.needs, gpu, host); };
    return record.needs.cuda.empty() ? 0 : std::ranges::all_of(usable_gpus(host), native) ? 2 : 1;
  };
  Choice choice;
  Strings reasons;
  std::optional<Problem> first;  // the newest record's gives the fix
  std::optional<Record> outdated;
  for (const Record& record : records) {
    std::optional<Record>& best = record.why_outdated.empty() ? choice.record : outdated;
    if (const std::optional<Problem> problem = misfit(record.needs, host, rebuild)) {
      append_new(reasons, problem->cause);
      if (!first) first = problem;
    } else if (!best || rank(record) > rank(*best)) {
      best = record;
    }
  }

  if (choice.record && !(choice.record->cuda_left_out && can_use_a_gpu(host))) return choice;
  if (outdated && (!choice.record || rank(*outdated) > 0)) {
    first = old_code(*outdated, rebuild);
    reasons.insert(reasons.begin(), first->cause);
  }
  if (choice.record) {
    reasons.insert(reasons.begin(), "it was built without its CUDA code, so it takes only CPU tensors");
    if (!first) first = {"", fmt::format("build it with CUDA: `{}`", rebuild)};
  }
  choice.problem = {join(reasons, "; in another variant, "), first->fix, first->kind};
  return choice;
}

}  // namespace opsbuild
