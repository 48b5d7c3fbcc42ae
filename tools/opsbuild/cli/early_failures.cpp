#include "cli/early_failures.hpp"

#include <fmt/format.h>

#include "support/version.hpp"

namespace opsbuild {
namespace {

// Such an exception says only that a tool has failed or a file is missing, so a suspicion explains it better.
bool may_hide_its_cause(const Problem& exception) {
  const char* const pattern =
      "CalledProcessError|NotFoundError|ImportError|[Cc][Mm]ake|submodule|[Nn]o such file|not (found|exist)|[Mm]issing";
  return exception.fix.empty() && search(pattern, exception.cause);
}

std::string fix_of_exception(const Problem& exception, const Machine& machine) {
  if (!exception.fix.empty()) return exception.fix;
  const std::string& wanted = machine.torch.cuda;
  const std::string found = Version(machine.toolkit.version).two_parts();
  const bool is_about_versions = search("CUDA|[Cc]uda|nvcc", exception.cause) &&
                                 search("[Vv]ersion", exception.cause) && search("match", exception.cause) &&
                                 !search("[Dd]river", exception.cause);
  if (!is_about_versions || !machine.cuda_wanted || machine.toolkit.version.empty() || found == wanted)
    return "the output above has more";
  return fmt::format(
      "{}nvcc is {} and torch is for CUDA {}, so name a toolkit of {} with --cuda-home. Without that "
      "option and CUDA_HOME, opsbuild takes such a toolkit if one is installed",
      kUntried, found, wanted, wanted);
}

}  // namespace

void add_early_failures(const Machine& machine, Tally& tally) {
  for (const PackageTally& package : tally.packages) {
    if (!package.libraries.is_null()) continue;
    const bool is_explained = !tally.failures.empty();
    std::vector<Problem> suspicions = package.suspicions;
    const std::optional<Problem>& exception = package.exception;
    if (!is_explained && exception && (suspicions.empty() || !may_hide_its_cause(*exception))) {
      tally.failures.emplace_back(Problem{exception->cause, fix_of_exception(*exception, machine), exception->kind},
                                  package.name);
    } else if (!is_explained && !suspicions.empty()) {
      tally.failures.emplace_back(Problem{suspicions[0].cause, kUntried + suspicions[0].fix}, package.name);
      suspicions.erase(suspicions.begin());
    }
    const auto is_told = [&](const Problem& suspicion) {
      const auto tells_it = [&](const auto& failure) {
        return has_text(failure.first.fix, "submodule") && has_text(suspicion.cause, "submodule");
      };
      return std::ranges::any_of(tally.failures, tells_it);
    };
    std::erase_if(suspicions, is_told);
    append(tally.warnings, suspicions);
    if (!is_explained && !tally.forcing_variables.empty() && package.files.planned == 0 && tally.failures.empty()) {
      tally.failures.emplace_back(
          Problem{"nothing was compiled, and its setup.py first tries to download a ready wheel",
                  fmt::format("{}set {}=TRUE, so that it compiles", kUntried, join(tally.forcing_variables, "=TRUE "))},
          package.name);
    }
  }
}

}  // namespace opsbuild
