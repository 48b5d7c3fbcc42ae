#include "plan/project_archs.hpp"

#include <fmt/format.h>

namespace opsbuild {
namespace {

// One piece of GPU code in an object, as `-gencode arch=SOURCE,code=NAME` asks for it.
struct GpuCode {
  std::string source;  // "compute_80"
  std::string name;    // "sm_86", "compute_80" or "lto_80"
  Arch arch;           // of `name`

  bool is_ptx() const { return name.starts_with("compute"); }
  bool operator==(const GpuCode&) const = default;
};
using GpuCodes = std::vector<GpuCode>;

void add_code(const std::string& source, const std::string& name, GpuCodes& codes) {
  const std::optional<Arch> arch = parse_arch(name.substr(name.find('_') + 1));
  if (arch) append_new(codes, {replace_all(source, "sm_", "compute_"), name, *arch});
}

GpuCodes codes_of(const Archs& archs) {
  GpuCodes codes;
  for (const Arch& arch : archs) {
    const std::string plain = fmt::format("compute_{}", arch.number);
    add_code(plain + arch.suffix, fmt::format("sm_{}{}", arch.number, arch.suffix), codes);
    if (arch.ptx) add_code(plain, plain, codes);
  }
  return codes;
}

struct SplitFlags {
  Strings others;
  GpuCodes codes;
  std::string keyword;  // of -arch=native, all or all-major
};

SplitFlags take_arch_flags(const Strings& flags) {
  SplitFlags taken;
  std::string source;
  Strings names;
  for (size_t i = 0; i < flags.size(); ++i) {
    const std::string option = flags[i].substr(0, flags[i].find_first_of("= "));
    const bool is_pair = option == "-gencode" || option == "--generate-code";
    const bool is_source = option == "-arch" || option == "--gpu-architecture";
    const bool is_alone = option == flags[i];
    const bool is_for_another_tool = i > 0 && flags[i - 1].starts_with("-X") && !has_text(flags[i - 1], "=");
    if ((!is_pair && !is_source && option != "-code" && option != "--gpu-code") || is_for_another_tool ||
        (is_alone && i + 1 == flags.size())) {
      taken.others.push_back(flags[i]);
      continue;
    }
    const Strings words = split(is_alone ? flags[++i] : flags[i].substr(option.size()), "=,[]\\\"' ");
    if (is_source && !words.empty()) source = words[0];
    if (!is_source && !is_pair) append(names, words);
    for (size_t at = 3; is_pair && at < words.size(); ++at) add_code(words[1], words[at], taken.codes);
  }
  if (names.empty() && !source.empty()) names = {source, replace_all(source, "sm_", "compute_")};
  for (const std::string& name : names) add_code(source, name, taken.codes);
  if (!has_text(source, "_")) taken.keyword = source;
  return taken;
}

// As the driver chooses: the newest machine code that fits, else the newest PTX. 0 if nothing does.
int chosen_by(int gpu, const GpuCodes& codes, const Machine& machine) {
  int machine_code = 0;
  int ptx = 0;
  for (const GpuCode& code : codes) {
    const bool is_portable = code.is_ptx() && code.arch.suffix.empty();
    if (is_portable ? code.arch.number > gpu : !code.arch.cubin_runs_on(gpu, machine.torch.cuda)) continue;
    int& best = code.is_ptx() ? ptx : machine_code;
    best = std::max(best, code.arch.number);
  }
  return machine_code != 0 ? machine_code : ptx;
}

enum class Unserved { left_out, added };

GpuCodes narrowed(const GpuCodes& own, const Archs& targets, Unserved unserved, const Machine& machine) {
  GpuCodes kept;
  const auto keep = [&](int number) {
    for (const GpuCode& code : own) {
      if (code.arch.number == number) append_new(kept, code);
    }
  };
  for (const Arch& target : targets) {
    const int number = chosen_by(target.number, own, machine);
    keep(number);
    if (number == 0 && unserved == Unserved::added) append(kept, codes_of({target}));
  }
  if (kept.empty() && !own.empty())
    keep(std::ranges::min(own, {}, [](const GpuCode& c) { return c.arch.number; }).arch.number);
  return kept;
}

bool nvcc_has(const std::string& name, const Machine& machine) {
  return has_item(machine.toolkit.archs, parse_arch(name.substr(name.find('_') + 1)).value_or(Arch()));
}

}  // namespace

Archs archs_of_group(const Archs& own, const Archs& targets, const Machine& machine) {
  GpuCodes codes = codes_of(own);
  std::erase_if(codes, [&](const GpuCode& code) { return !nvcc_has(code.name, machine); });
  Archs archs;
  for (const GpuCode& code : narrowed(codes, targets, Unserved::left_out, machine)) {
    const auto is_it = [&](const Arch& arch) {
      return arch.number == code.arch.number && arch.suffix == code.arch.suffix;
    };
    std::ranges::copy_if(own, std::back_inserter(archs), is_it);
  }
  return archs.empty() ? own : normalized(archs);
}

Archs archs_in_flags(const Strings& nvcc_flags) {
  Archs archs;
  for (const GpuCode& code : take_arch_flags(nvcc_flags).codes) {
    archs.push_back({code.arch.number, code.arch.suffix, code.is_ptx() && code.arch.suffix.empty()});
  }
  return normalized(archs);
}

AdaptedFlags with_usable_archs(const Strings& nvcc_flags, const GpuTargets& targets, const Machine& machine) {
  const SplitFlags own = take_arch_flags(nvcc_flags);
  AdaptedFlags adapted{nvcc_flags, {}};
  GpuCodes codes;
  for (const GpuCode& code : own.codes) {
    if (nvcc_has(code.source, machine) && nvcc_has(code.name, machine)) {
      codes.push_back(code);
    } else {
      append_new(adapted.unknown_archs, code.arch.text());
    }
  }
  // The PTX that was left out was there for later GPUs.
  if (!codes.empty() && std::ranges::none_of(codes, &GpuCode::is_ptx) &&
      std::ranges::any_of(own.codes, &GpuCode::is_ptx)) {
    const Arch newest = std::ranges::max(codes, {}, [](const GpuCode& code) { return code.arch.number; }).arch;
    if (newest.suffix.empty())
      add_code(fmt::format("compute_{}", newest.number), fmt::format("compute_{}", newest.number), codes);
  }
  if (own.keyword.starts_with("all") && !targets.are_named) return adapted;
  if (codes.empty()) {
    codes = codes_of(targets.archs);
  } else if (targets.are_named) {
    const bool is_special = std::ranges::none_of(codes, [](const GpuCode& code) { return code.arch.suffix.empty(); });
    codes = narrowed(codes, targets.archs, is_special ? Unserved::left_out : Unserved::added, machine);
  }
  if (codes == own.codes && own.keyword.empty()) return adapted;
  adapted.flags = own.others;
  for (const GpuCode& code : codes)
    adapted.flags.push_back(fmt::format("-gencode=arch={},code={}", code.source, code.name));
  return adapted;
}

}  // namespace opsbuild
