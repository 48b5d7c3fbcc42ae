#include "build/up_to_date.hpp"

#include <fmt/format.h>

#include "prefix/loadability.hpp"
#include "prefix/staleness.hpp"
#include "prefix/variants.hpp"

namespace opsbuild {
namespace {

// For a build that the same commands made. Empty if it is up to date.
std::string why_outdated(const Record& record, const Inputs& inputs, const Op& op, const Prefix& prefix,
                         const Platform& platform, Checks checks, FileHashes& hashes) {
  const fs::path folder = prefix.folder(record);
  const Today today{
      .root = op.root, .manifest = op.origin.file, .op = &op, .variables = &platform.variables, .is_for_a_build = true};
  if (std::string cause = why_stale(folder, inputs, today, hashes); !cause.empty()) return cause;
  if (inputs.reads_clock && record.is_live_call()) return "it reads the clock";
  if (!record.unknown_input.empty()) return fmt::format("the header in {} is not known", record.unknown_input);
  if (std::string damage = prefix.damage(record); !damage.empty()) return damage;
  if (!is_file(folder / kLookupsFile)) return "its build does not say where the compiler looked for headers";
  if (!record.needs.ptx_only && has_loadable_code(with_intents(try_read_fatbins(prefix.library(record)), {})))
    return "its record may name GPUs that only a part of it has code for";
  if (hash_file(folder / kCheckCopy) != hashes.of(op.check)) return "its check has changed";
  if (record.skipped_checks && checks == Checks::run && !platform.python.executable.empty()) {
    return "it has not passed its checks";
  }
  return why_unloadable(prefix.library(record), inputs.borrowed, platform, "").value_or(Problem()).cause;
}

// For a build that other commands made.
std::string why_other_recipe(const Record& record, const Inputs& inputs, const OpPlan& plan, const Platform& platform) {
  if (inputs.entry != entry_hash(plan.op) && record.is_live_call()) return "the call has changed";
  if (inputs.entry != entry_hash(plan.op))
    return fmt::format("its entry in {} has changed", plan.op.origin.file.string());
  if (!inputs.matches.empty() && inputs.matches != matches_hash(plan.op)) return "its patterns match other files";
  if (!record.needs.torch.empty() && record.needs.torch != platform.torch.version)
    return fmt::format("it was built for torch {}", record.needs.torch);
  if (record.needs.gpu_archs != arch_texts(plan.served.archs)) {
    return record.needs.gpu_archs.empty() ? "it was built with no GPU code"
                                          : "it was built for GPU architecture " + join_prose(record.needs.gpu_archs);
  }
  Variables now = hidden_variables(platform.variables);
  Variables then = inputs.variables.value_or(now);
  for (const auto& entry : now) then[entry.first];
  for (const auto& [name, words] : then) {
    if (words != now[name]) return name + " has changed";
  }
  return "an option such as --debug or --kernel-usage, a compiler or torch has changed";
}

}  // namespace

Currency find_current_build(const OpPlan& plan, const Prefix& prefix, const Platform& platform, Checks checks,
                            FileHashes& hashes) {
  const std::vector<Record> records = prefix.read_records(plan.op.name).records;
  Currency currency{.reason = records.empty() ? "the prefix has no build of it" : "its build is damaged"};
  for (const Record& record : records) {
    const std::shared_ptr<const Inputs> inputs = read_inputs(prefix.folder(record));
    if (!inputs) continue;
    if (inputs->recipe != plan.recipe) {
      if (&record == &records.front()) currency.reason = why_other_recipe(record, *inputs, plan, platform);
      continue;
    }
    currency.has_same_recipe = true;
    currency.reason = why_outdated(record, *inputs, plan.op, prefix, platform, checks, hashes);
    if (currency.reason.empty()) return {record, "", true};
  }
  return currency;
}

Strings builds_outdated_by(const Record& current, const Op& op, const Prefix& prefix, FileHashes& hashes) {
  Strings builds;
  for (const Record& other : prefix.read_records(op.name).records) {
    if (!can_speak_for(current, other)) continue;
    const std::shared_ptr<const Inputs> inputs = read_inputs(prefix.folder(other));
    // The flags of what the hook serves follow the machine.
    const Today today{.root = op.root, .manifest = op.origin.file, .op = op.is_served() ? nullptr : &op};
    if (inputs && !why_stale(prefix.folder(other), comparable_inputs(*inputs, other, current), today, hashes).empty())
      builds.push_back(other.build);
  }
  std::ranges::sort(builds);
  return builds;
}

}  // namespace opsbuild
