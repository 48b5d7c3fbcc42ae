#include "build/compile_failure.hpp"

#include <fmt/format.h>

#include "diagnose/compile.hpp"

namespace opsbuild {
namespace {

// The last -std= wins. Returns it, if it is older than the one that torch's headers are written in.
std::string older_standard(const Strings& argv, const Torch& torch) {
  std::string last;
  for (const std::string& flag : argv) last = flag.starts_with("-std=") || flag.starts_with("--std=") ? flag : last;
  return is_older_standard(last, torch.standard()) ? last : "";
}

bool is_c_file_as_cxx(const Strings& argv) {
  const auto compile = std::ranges::find(argv, "-c");
  return compile != argv.end() && compile[1].ends_with(".c") && !has_item(argv, "-x");
}

}  // namespace

Problem explain_step(const FailedStep& step, const Machine& machine) {
  const Origin& origin = step.op.op.origin;
  Facts facts = toolchain_facts(machine, machine.compiler, machine.toolkit, step.work);
  facts["fewer_jobs"] = std::to_string(std::max(1, step.jobs / 2));
  if (step.op.archs.empty() && origin.has_manifest) {
    facts["cuda_headers_place"] = "the op is built without CUDA, so its include path";
    facts["cuda_headers_fix"] = "list the files that need CUDA in the op's [cuda] table, or its .cu files in `sources`";
    facts["without_cuda"] = facts["cuda_headers_fix"] + "; if the toolkit then lacks the header, ";
  }
  const std::optional<Problem> known = diagnose_output(step.output, facts);
  const std::string error = first_error_in_context(step.output);
  const std::string pinned = older_standard(step.argv, machine.torch);
  const auto in_torch = [&](const fs::path& folder) { return has_text(first_error(step.output), folder.string()); };
  const bool standard_at_fault =
      known ? known->kind == Kind::cxx_std_pinned : std::ranges::any_of(machine.torch.include_dirs, in_torch);
  if (!pinned.empty() && standard_at_fault) {
    const std::string where = has_item(machine.compiler.cxx_flags, pinned) ? "CXXFLAGS" : origin.file.string();
    return {fmt::format("{} in {} is older than the C++{} that torch {} needs\n  {}", pinned, where,
                        machine.torch.standard(), machine.torch.version, error),
            fmt::format("remove {}; opsbuild passes torch's own standard", pinned), Kind::cxx_std_pinned};
  }
  if (!known && origin.has_manifest && is_c_file_as_cxx(step.argv)) {
    return {error, "a .c file in `sources` is compiled as C++, as torch does; if it is C, list it in `c_sources`"};
  }
  if (!known) return {error, origin.compile_fix};
  return {known->cause + "\n  " + error, fix_for(origin, *known), known->kind};
}

}  // namespace opsbuild
