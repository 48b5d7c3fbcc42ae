#include "experiment/failed_step.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"
#include "experiment/attempt.hpp"
#include "invocation/meaning.hpp"

namespace opsbuild {
namespace {

Guess guess_from_wording(const FailedStep& step, const Machine& machine) {
  const Origin& origin = step.project.origin;
  Facts facts = toolchain_facts(machine, machine.compiler, machine.toolkit, step.folder);
  facts["fewer_jobs"] = std::to_string(std::max(1, step.jobs / 2));
  std::optional<Guess> known = diagnose_output(step.output, facts);
  const Invocation command = Invocation::of_command(step.argv);
  const std::optional<Option> older = older_standard(command, machine.torch.standard());
  const auto in_torch = [&](const fs::path& folder) { return has_text(first_error(step.output), folder.string()); };
  const bool standard_at_fault =
      known ? known->finding.kind == Kind::cxx_std_pinned : std::ranges::any_of(machine.torch.include_dirs, in_torch);
  if (older && standard_at_fault) {
    const std::string pinned = spelled(*older);
    const std::string where = has_item(Invocation(Dialect::cc, machine.compiler.cxx_flags).options(), *older)
                                  ? "CXXFLAGS"
                              : origin.file.empty() ? "the call's flags"
                                                    : origin.file.string();
    return {{fmt::format("{} in {} is older than the C++{} that torch {} needs", pinned, where,
                         machine.torch.standard(), machine.torch.version),
             fmt::format("remove {}; opsbuild passes torch's own standard", pinned), Kind::cxx_std_pinned},
            Trust::cause};
  }
  if (known && known->finding.kind == Kind::abi_not_stable && known->finding.fix.action == Action::set_abi &&
      !step.project.has_stable_abi) {
    return {{"a macro restricts the code to torch's stable ABI, and it includes a header from outside that",
             "do not define TORCH_TARGET_VERSION or TORCH_STABLE_ONLY, or include only the stable headers",
             Kind::abi_not_stable},
            Trust::cause};
  }
  // A build tool's flags lie in files that the user would have to edit, but it takes CXXFLAGS too.
  const bool is_a_warning = has_text(first_error(step.output), "[-Werror");
  if (!known && is_a_warning && origin.defined_by == DefinedBy::project_file && tool_of(command) == Tool::cxx) {
    return {{"the project makes errors of warnings, and this compiler has more of them than its authors have seen",
             {Action::add_cxx_flags, {"-Wno-error"}}}};
  }
  if (!known) return {};
  Finding& finding = known->finding;
  if (finding.kind == Kind::cuda_headers_missing && step.project.is_built_without_cuda &&
      origin.defined_by == DefinedBy::manifest) {
    finding = {"the op is built without CUDA, so no CUDA header is on its include path", Action::move_to_cuda_table,
               finding.kind};
  }
  if (finding.fix.action == Action::add_cxx_flags && tool_of(command) == Tool::nvcc)
    finding.fix.action = Action::add_nvcc_flags;
  return *known;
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
  if (step.stage == Stage::device_link) work.guess.trust = Trust::all;  // experiments cannot repeat it
  if (step.stage != Stage::link) return work;
  work.link = step.argv;
  work.compiles = step.compiles;
  // The linker names an object, and for a CUDA file the temporary source that nvcc has made of it.
  const std::string user = search("([^ :]+): in function", step.output).value_or(Strings(2))[1];
  const auto inner = search("^[^/: ]+:\\(", work.error);
  if (inner) work.error.replace(0, (*inner)[0].size(), user.empty() ? (*inner)[0] : user + ":(");
  for (const Invocation& compile : attempt_at(work).compiles) {
    const std::string object = compile.last(Role::output).value_or("");
    if (object.empty()) continue;
    if (const auto named = search((object + ":[^:( ]+:\\(").c_str(), work.error))
      work.error = replace_all(work.error, (*named)[0], object + ":(");
    work.error = replace_all(work.error, object, source_of(compile).native());
  }
  return work;
}

}  // namespace opsbuild
