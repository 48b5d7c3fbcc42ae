#include "sources/deepspeed/source.hpp"

#include <fmt/format.h>

#include "prefix/publish.hpp"
#include "sources/deepspeed/builders.hpp"
#include "support/console.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

std::string planned_accelerator(const Machine& machine) {
  if (!machine.deepspeed.named_accelerator.empty()) return machine.deepspeed.named_accelerator;
  return machine.cuda_wanted || !machine.deepspeed.falls_back_to_cpu ? "cuda" : "cpu";
}

void require_deepspeed(const Machine& machine) {
  if (machine.torch.problem) throw Error(*machine.torch.problem);
  if (!machine.deepspeed.root.empty()) return;
  const std::string python = machine.python.executable;
  throw Error({"DeepSpeed is not installed for " + python,
               fmt::format("install it with `{} -m pip install deepspeed`, or name another Python with --python",
                           shell_quote(python))});
}

}  // namespace

std::string DeepSpeedSource::full_name(const std::string& name) const {
  return name.starts_with(kDeepSpeedOps) ? name : kDeepSpeedOps + name;
}

Host DeepSpeedSource::host(const Machine& machine) const {
  Host host = Source::host(machine);
  if (!machine.torch.problem && !machine.deepspeed.root.empty()) host.accelerator = planned_accelerator(machine);
  return host;
}

Catalog DeepSpeedSource::read(const SourceContext& context) const {
  const Machine& machine = context.machine;
  require_deepspeed(machine);
  const std::string accelerator = planned_accelerator(machine);
  if (accelerator != "cuda" && accelerator != "cpu") {
    throw usage_error(fmt::format("DS_ACCELERATOR is `{}`, and opsbuild builds only for cuda and cpu", accelerator),
                      "unset it, or set it to one of those");
  }
  std::vector<Op> ops = read_builders(accelerator, context);
  for (Op& op : ops) {
    // GCC's OpenMP runtime comes with torch. Clang's does not.
    if (machine.compiler.is_clang && Invocation(Dialect::cc, op.settings.cxx_flags).has(Role::openmp)) {
      append_new(op.settings.link_flags, "-fopenmp");
    }
  }
  if (machine.cuda_wanted && accelerator == "cuda" && machine.driver.gpus.empty()) {
    print_note(fmt::format("note: this is for DeepSpeed's jobs on GPUs; for those with none, {}",
                           machine.deepspeed.falls_back_to_cpu ? "set DS_ACCELERATOR=cpu" : "add --no-cuda"));
  }
  return {ops, fmt::format("DeepSpeed {} on its {} accelerator", machine.deepspeed.version, accelerator)};
}

std::vector<Problem> DeepSpeedSource::warnings(const Plan& plan) const {
  Strings names;
  Archs newer;
  for (const OpPlan& op : plan.ops) {
    if (!op.op.needs.contains("without_bf16") || op.archs.empty()) continue;
    names.push_back("`" + op.op.name + "`");
    for (const Arch& arch : op.archs) {
      if (arch.number >= kFirstGpuWithBf16) append_new(newer, Arch{arch.number, arch.suffix});
    }
  }
  if (newer.empty()) return {};
  return {{fmt::format("DeepSpeed leaves bf16 out of {} when it builds for a GPU below 8.0, so this build is "
                       "served only where there is one",
                       join_prose(names)),
           fmt::format("for the others, build again with `--arch \"{}\"`; the prefix keeps both",
                       join(arch_texts(newer), ";"))}};
}

void DeepSpeedSource::record_selection(const Selection& selection, const Strings& made, const Machine& machine,
                                       const Prefix& prefix) const {
  for (const std::string& op : made) {
    if (op.starts_with(kDeepSpeedOps)) set_substitute(op, std::nullopt, prefix);
  }
  for (const auto& [theirs, ours] : selection.substitutes) {
    if (has_item(made, ours)) set_substitute(theirs, Substitute{ours, machine.deepspeed.version}, prefix);
  }
}

}  // namespace opsbuild
