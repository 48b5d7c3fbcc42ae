#include "build/remarks.hpp"

#include <fmt/format.h>

#include <set>

#include "diagnose/messages.hpp"
#include "support/console.hpp"
#include "support/json.hpp"

namespace opsbuild {

void Remarks::keep(const std::string& object, const std::string& output, const Snapshot& own) const {
  constexpr size_t kLimitBytes = 4 << 20;
  const fs::path file = folder_ / (object + ".remarks");
  try {
    fs::remove(file);
    if (!trim(output).empty())
      replace_file(file, stored_text({{"output", output.substr(0, kLimitBytes)}, {"own", own}}));
  } catch (const fs::filesystem_error&) {
    // With no room to keep them, -v still shows them.
  }
}

Remarks::Kept Remarks::read(const std::string& object) const {
  const Json json = read_as<Json>(folder_ / (object + ".remarks")).value_or(Json());
  try {
    Kept kept{json.at("output"), json.at("own")};
    return hashes_.unchanged(kept.own) ? kept : Kept();
  } catch (const Json::exception&) {
    return {};
  }
}

std::string Remarks::output_of(const OpPlan& op) const {
  std::string output;
  for (const Compile& compile : op.compiles) output += read(compile.object).output + "\n";
  return output;
}

bool Remarks::has_kernel_usage(const OpPlan& op) const {
  return std::ranges::all_of(op.compiles, [&](const Compile& compile) {
    return compile.language != Language::cuda || has_text(read(compile.object).output, "ptxas info");
  });
}

void Remarks::show(const std::vector<OpPlan>& ops) const {
  constexpr size_t kShownWarnings = 50;
  std::set<std::string> seen;
  for (const OpPlan& op : ops) {
    // The bundled ops and other people's packages are not the user's to mend.
    const bool is_users = op.op.origin.is_users_own() && !op.op.origin.recorded_manifest.empty();
    std::vector<KernelUsage> kernels;
    for (const Compile& compile : op.compiles) {
      const Kept kept = read(compile.object);
      if (compile.language == Language::cuda) append(kernels, parse_kernel_usage(kept.output));
      const auto is_own = [&](const fs::path& file) { return kept.own.contains(file); };
      for (const std::string& warning : is_users ? own_warnings(kept.output, is_own) : Strings()) {
        if (seen.insert(warning).second && seen.size() <= kShownWarnings) print_compiler_warning(warning);
      }
    }
    if (!kernels.empty())
      print_note(fmt::format("the kernels of `{}`:\n{}", op.op.name, trim(kernel_usage_table(kernels))));
  }
  if (seen.size() > kShownWarnings) {
    print_note(
        fmt::format("note: {} more warnings are left out; `--force -v` shows all", seen.size() - kShownWarnings));
  }
}

}  // namespace opsbuild
