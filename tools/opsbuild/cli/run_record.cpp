#include "cli/run_record.hpp"

#include <cmath>

namespace opsbuild {
namespace {

double in_tenths(double seconds) {
  return std::round(seconds * 10) / 10;
}

}  // namespace

std::string run_record(const Tally& tally, const Session& session, Exit exit, double seconds) {
  const Machine& machine = session.machine();
  Json packages = Json::array();
  for (const PackageTally& package : tally.packages) {
    if (package.files.compiled + package.files.cached == 0 && package.libraries.is_null()) continue;
    packages.push_back({{"name", package.name},
                        {"libraries", package.libraries.is_null() ? package.extensions : package.libraries},
                        {"compiled", package.files.compiled},
                        {"cache_hits", package.files.cached},
                        {"seconds", in_tenths(package.seconds)}});
  }
  Json problems = Json::array();
  for (const auto& named : {tally.failures, tally.lacking_gpus}) {
    for (const auto& [problem, name] : named) problems.push_back(with_problem<Json>({{"name", name}}, problem));
  }
  const std::vector<Problem> replaced =
      tally.replaced_torch ? std::vector{*tally.replaced_torch} : std::vector<Problem>();
  for (const auto& unnamed : {tally.defects, tally.bad_wheels, replaced, tally.warnings}) {
    for (const Problem& problem : unnamed) problems.push_back(with_problem<Json>({{"name", nullptr}}, problem));
  }
  const bool has_nvcc = !session.cuda_home().empty();
  return to_text({{"schema", 1},
                  {"opsbuild", OPSBUILD_VERSION},
                  {"exit_status", static_cast<int>(exit)},
                  {"seconds", in_tenths(seconds)},
                  {"python", machine.python.version},
                  {"torch", machine.torch.version},
                  {"nvcc", text_or_null(has_nvcc ? machine.toolkit.version : "")},
                  {"gpu_archs", arch_texts(choose_targets(session.setup().request.targets, machine).gpus.archs)},
                  {"packages", packages},
                  {"repairs", tally.repairs},
                  {"problems", problems}});
}

}  // namespace opsbuild
