// Reads the compile commands that setuptools and torch were about to run, which _run/extensions.py has noted, as ops.
//
// Each extension is one op that makes only objects, since setuptools links them. Its flags stay as they are, but for
// GPU architectures (plan/project_archs.hpp) and a C++ standard that torch's headers refuse.
#pragma once

#include "sources/source.hpp"
#include "support/json.hpp"

namespace opsbuild {

class SetuptoolsSource : public Source {
 public:
  // `order` has `project`, `folders` and `extensions`, as _run/extensions.py describes them.
  explicit SetuptoolsSource(Json order) : order_(std::move(order)) {}

  Catalog read(const SourceContext& context) const override;
  bool may_use_cuda() const override;
  std::vector<Problem> warnings(const Plan& /*plan*/) const override { return left_out_; }

 private:
  Json order_;
  mutable std::vector<Problem> left_out_;  // by `read`
};

}  // namespace opsbuild
