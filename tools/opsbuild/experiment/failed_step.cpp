#include "experiment/failed_step.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/attempt.hpp"
#include "model/flags.hpp"

namespace opsbuild {
namespace {

// The last -std= wins. Returns it, if it is older than the one that torch's headers are written in.
std::string older_standard(const Strings& argv, const Torch& torch) {
  std::string last;
  for (const std::string& flag : argv) last = flag.starts_with("-std=") || flag.starts_with("--std=") ? flag : last;
  return is_older_standard(last, torch.standard()) ? last : "";
}

Guess guess_from_wording(const FailedStep& step, const Machine& machine) {
  const Origin& origin = step.project.origin;
  Facts facts = toolchain_facts(machine, machine.compiler, machine.toolkit, step.folder);
  facts["fewer_jobs"] = std::to_string(std::max(1, step.jobs / 2));
  if (step.project.is_built_without_cuda && origin.defined_by == DefinedBy::manifest) {
    facts["cuda_headers_place"] = "the op is built without CUDA, so its include path";
    facts["cuda_headers_fix"] = "list the files that need CUDA in the op's [cuda] table, or its .cu files in `sources`";
    facts["without_cuda"] = facts["cuda_headers_fix"] + "; if the toolkit then lacks the header, ";
  }
  std::optional<Guess> known = diagnose_output(step.output, facts);
  const std::string pinned = older_standard(step.argv, machine.torch);
  const auto in_torch = [&](const fs::path& folder) { return has_text(first_error(step.output), folder.string()); };
  const bool standard_at_fault =
      known ? known->problem.kind == Kind::cxx_std_pinned : std::ranges::any_of(machine.torch.include_dirs, in_torch);
  if (!pinned.empty() && standard_at_fault) {
    const std::string where = has_item(machine.compiler.cxx_flags, pinned) ? "CXXFLAGS"
                              : origin.file.empty()                        ? "the call's flags"
                                                                           : origin.file.string();
    return {{fmt::format("{} in {} is older than the C++{} that torch {} needs", pinned, where,
                         machine.torch.standard(), machine.torch.version),
             fmt::format("remove {}; opsbuild passes torch's own standard", pinned), Kind::cxx_std_pinned},
            Trust::cause};
  }
  if (known && known->problem.kind == Kind::abi_not_stable && known->remedy.empty() && !step.project.has_stable_abi) {
    return {{"a macro restricts the code to torch's stable ABI, and it includes a header from outside that",
             "do not define TORCH_TARGET_VERSION or TORCH_STABLE_ONLY, or include only the stable headers",
             Kind::abi_not_stable},
            Trust::cause};
  }
  if (known) known->problem.fix = fix_for(origin, known->problem);
  return known.value_or(Guess());
}

}  // namespace

FailedWork describe_step(const FailedStep& step, const Machine& machine) {
  FailedWork work{.stage = step.stage,
                  .error = first_error_in_context(step.output),
                  .guess = guess_from_wording(step, machine),
                  .output = step.output,
                  .compiles = {step.argv},
                  .folder = step.folder,
                  .project = step.project};
  if (step.stage == Stage::device_link) work.guess = {work.guess.problem, Trust::all};  // experiments cannot repeat it
  if (step.stage != Stage::link) return work;
  work.link = step.argv;
  work.compiles = step.compiles;
  // The linker names an object, and for a CUDA file the temporary source that nvcc has made of it.
  const std::string user = search("([^ :]+): in function", step.output).value_or(Strings(2))[1];
  const auto inner = search("^[^/: ]+:\\(", work.error);
  if (inner) work.error.replace(0, (*inner)[0].size(), user.empty() ? (*inner)[0] : user + ":(");
  for (const Strings& compile : step.compiles) {
    const std::string object = value_of(compile, "-o");
    if (const auto named = search((object + ":[^:( ]+:\\(").c_str(), work.error))
      work.error = replace_all(work.error, (*named)[0], object + ":(");
    work.error = replace_all(work.error, object, value_of(compile, "-c"));
  }
  return work;
}

}  // namespace opsbuild
