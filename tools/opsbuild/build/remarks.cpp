#include "build/remarks.hpp"

#include <fmt/format.h>

#include <set>

#include "diagnose/messages.hpp"
#include "invocation/hidden_flags.hpp"
#include "support/console.hpp"

namespace opsbuild {

void show_remarks(const Remarks& remarks, const std::vector<OpPlan>& ops) {
  constexpr size_t kShownWarnings = 50;
  std::set<std::string> seen;
  for (const OpPlan& op : ops) {
    // The bundled ops and other people's packages are not the user's to mend.
    const bool is_users = op.op.origin.is_users_own() && !op.op.origin.recorded_manifest.empty();
    std::vector<KernelUsage> kernels;
    for (const Compile& compile : op.compiles) {
      const Remarks::Kept kept = remarks.read(compile.object);
      if (compile.language == Language::cuda) append(kernels, parse_kernel_usage(kept.output));
      const auto is_own = [&](const fs::path& file) { return kept.own.contains(file); };
      for (const std::string& warning : is_users ? own_warnings(kept.output, is_own) : Strings()) {
        if (seen.insert(warning).second && seen.size() <= kShownWarnings)
          print_compiler_warning(without_values(warning, std::vector<Strings>{compile.argv}));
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
