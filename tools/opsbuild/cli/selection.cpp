#include "cli/selection.hpp"

#include <fmt/format.h>

#include <set>

#include "machine/deepspeed.hpp"
#include "manifest/reader.hpp"
#include "plan/commands.hpp"
#include "plan/gpu_targets.hpp"
#include "support/console.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

std::string describe_source(const Options& options, const Manifest& manifest) {
  if (options.from.empty()) return options.manifest.empty() ? "the bundled manifest" : options.manifest;
  const Op& any = manifest.ops.front();
  return fmt::format("DeepSpeed {} on its {} accelerator", any.version, any.harvested->accelerator);
}

void substitute_bundled_ops(Selection& selection) {
  const Manifest bundled = read_bundled_manifest();
  for (Op& op : selection.ops) {
    const auto ours = std::ranges::find(bundled.ops, op.harvested->substitute, &Op::name);
    if (ours == bundled.ops.end()) continue;
    selection.substitutes[op.name] = ours->name;
    op = *ours;
  }
}

}  // namespace

Selection select_ops(const Options& options, const Manifest& manifest) {
  Strings known;
  for (const Op& op : manifest.ops) known.push_back(op.name);
  const Strings named = named_ops(options, known, describe_source(options, manifest));
  std::set<std::string> wanted(named.begin(), named.end());
  for (const Op& op : manifest.ops) {
    if (op.harvested && has_item(named, op.name)) {
      wanted.insert(op.harvested->companions.begin(), op.harvested->companions.end());
    }
  }
  Selection selection{manifest.ops, {}};
  std::erase_if(selection.ops, [&](const Op& op) { return !named.empty() && !wanted.contains(op.name); });
  if (options.substitute) substitute_bundled_ops(selection);
  std::erase_if(selection.ops, [&](const Op& op) { return named.empty() && op.harvested && !op.harvested->exists; });
  return selection;
}

Options with_full_names(Options options) {
  if (options.from.empty()) return options;
  for (std::string& argument : options.ops) {
    Strings names = split(argument, ", ");
    for (std::string& name : names) name.insert(0, name.starts_with(kDeepSpeedOps) ? "" : kDeepSpeedOps);
    argument = join(names, ",");
  }
  return options;
}

Manifest deepspeed_manifest(const Options& options, const PlanOptions& plan_options, const Prefix& prefix,
                            Writing writing, Machine& machine) {
  HarvestRequest request;
  if (machine.cuda_wanted) request.archs = choose_gpu_targets(plan_options.archs, machine).archs;
  request.archs_are_guessed = plan_options.archs.empty() && machine.driver.gpus.empty();
  request.cpu_flags = instruction_set_flags(plan_options, machine);
  request.kept = prefix.harvests();
  request.keeps = writing == Writing::to_prefix;
  if (!options.substitute) request.needed = split(join(options.ops, ","), ",");
  Manifest manifest = harvest_deepspeed(request, machine);
  probe_libraries(manifest.ops, temporary_root(), machine);
  if (machine.cuda_wanted && machine.deepspeed.accelerator == "cuda" && machine.driver.gpus.empty()) {
    print_note(fmt::format("note: this is for DeepSpeed's jobs on GPUs; for those with none, {}",
                           older(machine.deepspeed.version, "0.14.1") ? "add --no-cuda" : "set DS_ACCELERATOR=cpu"));
  }
  return manifest;
}

}  // namespace opsbuild
