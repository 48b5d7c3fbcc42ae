#include "plan/listing.hpp"

#include "model/served_gpus.hpp"

namespace opsbuild {

Json planned_entry(const std::string& extension, const Commands& commands) {
  std::vector<Strings> lines;
  for (const Compile& compile : commands.compiles) append(lines.emplace_back(compile.launcher), compile.argv);
  for (const Strings& link : {commands.device_link, commands.link}) {
    if (!link.empty()) lines.push_back(link);
  }
  return {{"name", extension},
          {"version", ""},
          {"abi", abi_name(Abi::python)},
          {"gpu_archs", arch_texts(planned_gpus(commands, "").archs)},
          {"commands", lines},
          {"reason", nullptr}};
}

Json planned_entry(const OpPlan& op) {
  Json entry = planned_entry(op.op.name, op);
  const std::optional<Problem>& problem = op.skip ? op.skip : op.cuda_skip;
  entry.update({{"version", op.op.version},
                {"abi", abi_name(op.abi)},
                {"gpu_archs", arch_texts(op.served.archs.empty() ? normalized(op.archs) : op.served.archs)},
                {"reason", text_or_null(problem ? problem->cause : "")}});
  return entry;
}

}  // namespace opsbuild
