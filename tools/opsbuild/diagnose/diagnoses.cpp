#include "diagnose/diagnoses.hpp"

#include "support/text.hpp"

namespace opsbuild {
namespace {

std::string fill_in(std::string_view text, const Strings& groups, const Facts& facts) {
  std::string filled;
  for (size_t open = 0; (open = text.find('{')) != std::string_view::npos;) {
    const size_t close = text.find('}', open);
    const std::string name(text.substr(open + 1, close - open - 1));
    filled.append(text.substr(0, open)).append(std::isdigit(name[0]) != 0 ? groups.at(name[0] - '0') : facts.at(name));
    text.remove_prefix(close + 1);
  }
  return filled.append(text);
}

}  // namespace

std::string fix_for(const Origin& origin, const Problem& problem) {
  if (origin.defined_by == DefinedBy::manifest || problem.is_tried ||
      !search("the op's|to the op|abi = |min_arch|link_flags|--cpu", problem.fix))
    return problem.fix;
  switch (problem.kind) {
    case Kind::arch_below_op:
    case Kind::arch_not_in_nvcc:
      return "name only GPUs that this code is written for, with --arch";
    case Kind::dev_package_missing:
      return "install the development package that has it, or add its folder to CPATH or, for a library, to "
             "LIBRARY_PATH";
    case Kind::torch_cpu_only:
      return "install a CUDA build of torch";
    default:
      return "";
  }
}

std::optional<Guess> match_diagnosis(std::span<const Diagnosis> table, std::string_view output, const Facts& facts) {
  for (const Diagnosis& row : table) {
    if (const std::optional<Strings> groups = search(row.pattern, output)) {
      const auto filled = [&](const char* text) { return fill_in(text, *groups, facts); };
      return Guess{{filled(row.cause), filled(row.fix), row.kind},
                   row.trust,
                   {row.flags, filled(row.old_text), filled(row.new_text)}};
    }
  }
  return std::nullopt;
}

}  // namespace opsbuild
