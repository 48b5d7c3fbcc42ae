#include "plan/project_archs.hpp"

#include "plan/targets.hpp"

namespace opsbuild {
namespace {

constexpr int kFirstGpuWithSuffix = 90;

bool is_ptx(const GpuCode& code) {
  return code.form() == CodeForm::ptx;
}

int number_of(const GpuCode& code) {
  return code.arch().number;
}

// As the driver chooses: the newest machine code that fits, else the newest PTX. 0 if nothing does.
int chosen_by(int gpu, const GpuCodes& codes, const Machine& machine) {
  int machine_code = 0;
  int ptx = 0;
  for (const GpuCode& code : codes) {
    const Arch arch = code.arch();
    const bool is_portable = is_ptx(code) && arch.suffix.empty();
    if (is_portable ? arch.number > gpu : !arch.cubin_runs_on(gpu, machine.torch.cuda)) continue;
    int& best = is_ptx(code) ? ptx : machine_code;
    best = std::max(best, arch.number);
  }
  return machine_code != 0 ? machine_code : ptx;
}

// `added` is the form in which a target gets code if none of `own` serves it.
GpuCodes narrowed(const GpuCodes& own, const Archs& targets, std::optional<CodeForm> added, const Machine& machine) {
  GpuCodes kept;
  const auto keep = [&](int number) {
    for (const GpuCode& code : own) {
      if (number_of(code) == number) append_new(kept, code);
    }
  };
  for (const Arch& target : targets) {
    const int number = chosen_by(target.number, own, machine);
    keep(number);
    if (number == 0 && added) append(kept, codes_of({target}, *added));
  }
  return kept;
}

GpuCodes lowest_of(GpuCodes codes) {
  const int lowest = number_of(std::ranges::min(codes, {}, number_of));
  std::erase_if(codes, [&](const GpuCode& code) { return number_of(code) != lowest; });
  return codes;
}

void add_what_was_typed(const Archs& typed, CodeForm form, GpuCodes& codes) {
  for (const GpuCode& wanted : codes_of(typed, form)) {
    const auto is_it = [&](const GpuCode& code) {
      return code.arch() == wanted.arch() && is_ptx(code) == is_ptx(wanted);
    };
    if ((is_ptx(wanted) || !wanted.arch().suffix.empty()) && std::ranges::none_of(codes, is_it))
      codes.push_back(wanted);
  }
}

bool nvcc_has(const GpuCode& code, const Machine& machine) {
  return has_item(machine.toolkit.archs, code.arch()) &&
         has_item(machine.toolkit.archs, GpuCode{code.source, code.source}.arch());
}

// The PTX of an architecture that is left out was there for later GPUs, so the newest that remains gets some.
GpuCodes without_unknown_archs(const GpuCodes& own, const Machine& machine, std::vector<Problem>& warnings) {
  GpuCodes codes;
  Strings unknown;
  for (const GpuCode& code : own)
    nvcc_has(code, machine) ? codes.push_back(code) : append_new(unknown, code.arch().text());
  if (!unknown.empty()) append_new(warnings, archs_left_out(unknown, machine.toolkit));
  if (!codes.empty() && std::ranges::none_of(codes, is_ptx) && std::ranges::any_of(own, is_ptx)) {
    const Arch newest = std::ranges::max(codes, {}, number_of).arch();
    if (newest.suffix.empty()) codes.push_back(codes_of({{newest.number, "", true}}).back());
  }
  return codes;
}

}  // namespace

Archs archs_of_group(const Archs& own, const Archs& targets, const Machine& machine) {
  GpuCodes codes = codes_of(own);
  std::erase_if(codes, [&](const GpuCode& code) { return !nvcc_has(code, machine); });
  GpuCodes kept = narrowed(codes, targets, std::nullopt, machine);
  for (const Arch& target : targets) {
    for (int later = target.number + 1; later < kFirstGpuWithSuffix; ++later) {
      if (target.cubin_runs_on(later, machine.torch.cuda) && chosen_by(later, kept, machine) == 0)
        append(kept, narrowed(codes, {{later, ""}}, std::nullopt, machine));
    }
  }
  Archs archs;
  for (const GpuCode& code : kept) {
    const auto is_it = [&](const Arch& arch) { return Arch{arch.number, arch.suffix} == code.arch(); };
    std::ranges::copy_if(own, std::back_inserter(archs), is_it);
  }
  return normalized(archs);
}

Arch lowest_arch_of_group(const Archs& own, const Machine& machine) {
  const Archs rising = normalized(own);
  const auto known = std::ranges::find_if(rising, [&](const Arch& arch) {
    return has_item(machine.toolkit.archs, Arch{arch.number, arch.suffix});
  });
  return known == rising.end() ? rising.front() : *known;
}

Archs archs_of_all_groups(const Settings& settings) {
  Archs archs;
  for (const std::string& source : settings.sources) {
    if (!is_cuda_source(source)) continue;
    const size_t before = archs.size();
    for (const Group& group : settings.groups) {
      if (!has_item(group.settings.sources, source)) continue;
      if (group.archs.empty()) return {};
      append(archs, group.archs);
    }
    if (archs.size() == before) return {};
  }
  return normalized(archs);
}

Invocation with_usable_archs(const Invocation& nvcc, const GpuTargets& targets, const Machine& machine,
                             std::vector<Problem>& warnings) {
  const std::string keyword = arch_keyword(nvcc);
  const bool nvcc_can_tell = keyword.starts_with("all") || (keyword == "native" && !machine.driver.gpus.empty());
  if (targets.problem || (nvcc_can_tell && !targets.are_named)) return nvcc;

  const GpuCodes own = codes_in(nvcc);
  // A compile cannot have -dlto beside -gencode, and asks for that form of code by name.
  const bool is_compile = !nvcc.has(Role::device_link);
  const bool is_for_link_time = is_compile && (nvcc.has(Role::link_time_code) ||
                                               std::ranges::count(own, CodeForm::link_time, &GpuCode::form) > 0);
  const CodeForm form = is_for_link_time ? CodeForm::link_time : CodeForm::machine;
  const GpuCodes usable = without_unknown_archs(own, machine, warnings);
  GpuCodes codes = usable;
  if (codes.empty()) {
    codes = codes_of(targets.archs, form);
  } else if (targets.are_named) {
    const bool is_special = std::ranges::none_of(codes, [](const GpuCode& code) { return code.arch().suffix.empty(); });
    codes = narrowed(codes, targets.archs, is_special ? std::nullopt : std::optional(form), machine);
    if (codes.empty()) codes = lowest_of(usable);
    if (!is_special) add_what_was_typed(targets.typed, form, codes);
  }
  if (codes == own && keyword.empty()) return nvcc;
  Strings flags;
  for (const GpuCode& code : codes) flags.push_back(code.flag());
  return nvcc.without(is_compile ? Roles{kGpuArchs, Role::link_time_code} : kGpuArchs).with(flags);
}

}  // namespace opsbuild
