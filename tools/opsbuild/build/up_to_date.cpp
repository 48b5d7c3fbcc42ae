#include "build/up_to_date.hpp"

#include "prefix/loadability.hpp"
#include "prefix/staleness.hpp"

namespace opsbuild {
namespace {

std::string first_changed_input(const Inputs& inputs, const fs::path& root, FileHashes& hashes) {
  for (const auto& [name, state] : inputs.sources) {
    if (!hashes.holds(placed_at(root, name), state)) return placed_at(root, name);
  }
  for (const auto& [path, state] : inputs.system) {
    if (!hashes.holds(path, state)) return path;
  }
  return "";
}

// For a build that the same commands made. Empty if it is up to date.
std::string why_outdated(const Record& record, const Inputs& inputs, const Op& op, const Prefix& prefix,
                         const Platform& platform, Checks checks, FileHashes& hashes) {
  const fs::path folder = prefix.folder(record);
  if (const std::string file = first_changed_input(inputs, op.root, hashes); !file.empty()) {
    return file + " has changed, appeared or gone";
  }
  if (std::string damage = prefix.damage(record); !damage.empty()) return damage;
  if (!is_file(folder / kLookupsFile)) return "its build does not say where the compiler looked for headers";
  if (hash_file(folder / kCheckCopy) != hashes.of(op.check)) return "its check has changed";
  if (record.skipped_checks && checks == Checks::run && !platform.python.executable.empty()) {
    return "it has not passed its checks";
  }
  const Today today{.root = op.root, .manifest = op.origin.file, .op = &op, .variables = &platform.variables};
  if (std::string cause = why_stale(folder, inputs, today, hashes); !cause.empty()) return cause;
  return why_unloadable(prefix.library(record), inputs.borrowed, platform, "").value_or(Problem()).cause;
}

}  // namespace

Currency find_current_build(const OpPlan& plan, const Prefix& prefix, const Platform& platform, Checks checks,
                            FileHashes& hashes) {
  const std::vector<Record> records = prefix.read_records(plan.op.name).records;
  std::string reason = records.empty() ? "the prefix has no build of it"
                                       : "its entry, its commands, the compilers or torch have changed";
  for (const Record& record : records) {
    const std::optional<Inputs> inputs = read_inputs(prefix.folder(record));
    if (!inputs || inputs->recipe != plan.recipe) continue;
    reason = why_outdated(record, *inputs, plan.op, prefix, platform, checks, hashes);
    if (reason.empty()) return {record, ""};
  }
  return {std::nullopt, reason};
}

}  // namespace opsbuild
