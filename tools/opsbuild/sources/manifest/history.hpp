// Traces a build back to the manifest that its record names, or to the bundled one if it names none.
#pragma once

#include <map>

#include "sources/history.hpp"

namespace opsbuild {

class ManifestHistory : public History {
 public:
  explicit ManifestHistory(Paths package_folders) : package_folders_(std::move(package_folders)) {}

  Trace trace(const Record& record) override;
  std::string rebuild_command(const std::string& name, const Op* op, const Record& newest,
                              const Host& host) const override;
  std::optional<Today> today(const Record& record, const Op* op) const override;

 private:
  Paths package_folders_;
  // By the manifest's path and the op's name. Each manifest is read once, and one that is gone or broken has no ops.
  std::map<std::string, std::map<std::string, Op>> manifests_;
};

}  // namespace opsbuild
