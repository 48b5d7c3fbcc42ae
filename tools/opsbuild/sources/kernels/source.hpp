// A kernel-builder project as a source: one op for each of its backends, named like `kernels.relu_cuda`.
//
// Each build carries the project's Python files and its metadata in package.json, which _scripts/pack_kernels.py
// unfolds. So a prefix can be packed where the project is absent.
#pragma once

#include "sources/history.hpp"
#include "sources/kernels/project.hpp"
#include "sources/source.hpp"

namespace opsbuild {

class KernelSource : public Source {
 public:
  explicit KernelSource(KernelProject project) : project_(std::move(project)) {}

  // A backend's name is enough.
  std::string full_name(const std::string& name) const override;
  bool may_use_cuda() const override { return has_item(project_.backends, "cuda"); }
  Catalog read(const SourceContext& context) const override;
  std::vector<Problem> warnings(const Plan& plan) const override;

 private:
  KernelProject project_;
  mutable std::vector<Problem> repairs_;  // by `read`
};

// Traces a build back to the build.toml that its record names.
class KernelHistory : public History {
 public:
  explicit KernelHistory(Torch torch) : torch_(std::move(torch)) {}

  Trace trace(const Record& record) override;
  std::string rebuild_command(const std::string& name, const Op* op, const Record& newest,
                              const Host& host) const override;
  std::optional<Today> today(const Record& record, const Op* op) const override;

 private:
  Torch torch_;
  std::map<std::string, Op> ops_;
};

}  // namespace opsbuild
