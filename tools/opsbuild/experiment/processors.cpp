// Code that compiles only as CUDA, only for some GPU architectures, or only with more of the CPU's instructions.
#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/clue.hpp"
#include "invocation/meaning.hpp"
#include "model/gpu_code.hpp"

namespace opsbuild {
namespace {

void compile_only_for(const Archs& archs, Attempt& attempt) {
  attempt.compiles.at(0) = attempt.compiles.at(0).without(kGpuArchs).with(gencode_flags(archs));
}

Strings capabilities_of(const Archs& archs) {
  Strings texts;
  for (const Arch& arch : archs) append_new(texts, Arch{arch.number, arch.suffix}.text());
  return texts;
}

// The build with `lowest` as its min_arch.
Change from_architecture(const Clue& clue, const Arch& lowest, const Archs& built) {
  Archs kept = built;
  std::erase_if(kept, [&](const Arch& arch) { return arch.number < lowest.number; });
  const auto has_its_number = [&](const Arch& arch) { return arch.number == lowest.number; };
  const bool is_in_build = lowest.suffix.empty() ? !kept.empty() : std::ranges::any_of(built, has_its_number);
  if (!is_in_build || !lowest.suffix.empty()) kept = {lowest};

  Fix fix = fmt::format("build with `--arch \"{}\"`", join(capabilities_of(kept), ";"));
  // Only a manifest can keep the limit, and only with that does its build leave out the plain architecture's PTX.
  if (clue.is_defined_by(DefinedBy::manifest) && (is_in_build || !lowest.suffix.empty())) {
    fix = {Action::set_lowest_arch, {lowest.text()}};
    if (!is_in_build) fix.further_step = fmt::format("build with `--arch {}`", lowest.capability());
  }
  return {
      [=](Attempt& attempt) { compile_only_for(kept, attempt); }, fix,
      lowest.suffix.empty()
          ? fmt::format("the code needs GPU architecture {} or later, and the build is for {}", lowest.text(),
                        join_prose(capabilities_of(built)))
          : fmt::format("the code is written for GPU architecture {}, which runs only on {} GPUs; the build is for {}",
                        lowest.text(), lowest.capability(), join_prose(capabilities_of(built))),
      Kind::arch_below_op};
}

Leads leads_for_gpus(const Clue& clue) {
  const Archs built = archs_in(clue.command());
  // Without the file's name, which often has an architecture in it.
  const std::string error = search("(error|fatal) *[:#].*", clue.error()).value_or(Strings(1))[0];
  const bool is_suspect = search(
                              "\\.target|\"(__|atomic)[a-z]|overloaded function "
                              "\"atomic|wmma|nvcuda|ARCH|[Aa]rchitecture|sm_?[0-9]|SM_?[0-9]|"
                              "[Cc]ompute capability",
                              error)
                              .has_value();
  if (built.empty() || !is_suspect) return {};

  Archs candidates;
  if (const auto named = search("requires \\.target (sm_[0-9]+[af]?)", error)) {
    if (const std::optional<Arch> arch = parse_arch((*named)[1])) candidates.push_back(*arch);
  }
  const Archs& known = clue.machine.toolkit.archs;
  const bool wants_variant = has_text(error, "not supported on .target");
  for (const Arch& arch : wants_variant ? built : Archs()) append_new(candidates, {arch.number, "a"});
  // The first of each generation, and the one that brought fp8.
  for (const Arch& arch : known) {
    const bool is_step = arch.number % 10 == 0 || arch.number == 89;
    const bool is_new = wants_variant ? arch.suffix == "a" : arch.suffix.empty() && arch.number > built[0].number;
    if (is_step && is_new) append_new(candidates, arch);
  }
  Leads leads;
  for (const Arch& arch : candidates) {
    if (has_item(known, arch)) leads.changes.push_back(from_architecture(clue, arch, built));
  }
  if (built.front().number < built.back().number) {  // the newest may have lost an instruction
    Archs older_ones = built;
    std::erase_if(older_ones, [&](const Arch& arch) { return arch.number == built.back().number; });
    leads.changes.push_back(
        {[=](Attempt& attempt) { compile_only_for(older_ones, attempt); },
         fmt::format("build with `--arch \"{}\"`", join(capabilities_of(older_ones), ";")),
         fmt::format("the code does not compile for GPU architecture {}", built.back().capability()),
         Kind::arch_below_op});
  }
  return leads;
}

Leads leads_for_cpu(const Clue& clue) {
  Leads leads;
  const auto add = [&](const std::string& flag, const std::string& level) {
    Change change = adding(clue.tool(), {clue.tool() == Tool::nvcc ? "-Xcompiler=" + flag : flag});
    // The op's own flags come after the level's, and so win.
    bool takes_level = clue.work.project->takes_cpu_level && clue.tool() == Tool::cxx;
    for (const DeclaredFlags& list : clue.work.project->declared_flags) {
      for (const Option& own : Invocation(Dialect::cc, list.flags).options(Role::cpu)) {
        if (level.empty() || !own.value.starts_with("arch=")) continue;
        change.fix = fmt::format("write {} for {} in the project's flags", flag, spelled(own));
        takes_level = false;
      }
    }
    if (!level.empty() && takes_level) change.fix = fmt::format("build with `--cpu {}`", level);
    change.kind = Kind::cpu_native;
    if (!has_item(instruction_set_flags(clue.command()), flag)) leads.changes.push_back(change);
  };
  for (const std::string level : {"x86-64-v3", "x86-64-v4"}) add("-march=" + level, level);
  // GCC names the header of the intrinsic, and Clang the feature.
  if (const auto header = search("/([a-z0-9]+)intrin\\.h:", clue.error())) {
    const std::string feature = (*header)[1];
    add("-m" + (feature == "wmm" ? "aes" : search("^amx(.*)", feature) ? "amx-" + feature.substr(3) : feature), "");
    if (feature.size() > 8 && feature.ends_with("vl")) add("-m" + feature.substr(0, feature.size() - 2), "");
  }
  if (const auto feature = search("requires target feature '([a-z0-9.-]+)'", clue.error()))
    add("-m" + (*feature)[1], "");
  add("-march=native", "native");
  return leads;
}

Leads leads_for_cuda_code(const Clue& clue) {
  const char* signs =
      "<<<.*>>>|error: [^']*'(__(global|device|host|shared|constant|forceinline)__|"
      "__(sync|shfl|ldg|ballot)\\w*|__\\w+_as_\\w+|(thread|block)Idx|(block|grid)Dim|atomic[A-Z]\\w+)'";
  if (!search(signs, first_error_in_context(clue.output))) return {};
  const fs::path source = source_of(clue.command());
  const Finding finding{fmt::format("that is CUDA code, and {} goes to the C++ compiler", source.filename().string()),
                        fmt::format("rename {} to {}, or move its CUDA code and headers to a .cu file",
                                    source.filename().string(), source.stem().string() + ".cu")};
  const std::optional<Invocation> nvcc = clue.nvcc_in_place_of(clue.command(), source);
  if (!nvcc) return {.finding = finding};
  return {{{[=](Attempt& attempt) { attempt.compiles[0] = *nvcc; }, finding.fix, finding.cause}}, finding};
}

}  // namespace

Leads leads_for_targets(const Clue& clue) {
  if (clue.work.stage != Stage::compile || !clue.work.project) return {};
  if (clue.guess.finding.kind == Kind::cpu_native) return leads_for_cpu(clue);
  return clue.tool() == Tool::nvcc ? leads_for_gpus(clue) : leads_for_cuda_code(clue);
}

}  // namespace opsbuild
