#include "sources/manifest/history.hpp"

#include "sources/manifest/reader.hpp"

namespace opsbuild {

Trace ManifestHistory::trace(const Record& record) {
  const auto [entry, is_new] = manifests_.try_emplace(record.manifest);
  std::map<std::string, Op>& ops = entry->second;
  try {
    if (is_new) {
      const Catalog catalog = record.manifest.empty() ? read_bundled_manifest()
                                                      : read_manifest(record.manifest, VariableRule::when_set,
                                                                      [&] { return package_folders_; });
      for (const Op& op : catalog.ops) ops[op.name] = op;
    }
  } catch (const Error&) {
    return {};
  }
  if (ops.contains(record.name)) return {.op = &ops.at(record.name)};
  return {.is_orphan = !record.manifest.empty() && !ops.empty()};
}

std::string ManifestHistory::rebuild_command(const std::string& name, const Op* op, const Record& newest,
                                             const Host& /*host*/) const {
  const std::string& manifest = op == nullptr ? newest.manifest : op->origin.recorded_manifest;
  return "opsbuild build " + name + (manifest.empty() ? "" : " --manifest " + manifest_in_command(manifest));
}

std::optional<Today> ManifestHistory::today(const Record& record, const Op* op) const {
  if (op != nullptr) return Today{.root = op->root, .manifest = op->origin.file, .op = op};
  if (record.manifest.empty()) return std::nullopt;
  return Today{.root = fs::path(record.manifest).parent_path(), .manifest = record.manifest};
}

}  // namespace opsbuild
