// The source behind `--from deepspeed`: the ops of the installed DeepSpeed, as its own builders describe them.
//
// No version number of DeepSpeed's appears in the command. What differs between its releases is decided in
// _runtime/deepspeed_releases.py, and arrives here in `Platform::deepspeed` and in the builders' answer.
#pragma once

#include "sources/source.hpp"

namespace opsbuild {

class DeepSpeedSource : public Source {
 public:
  // `cpu_adam` is `deepspeed.cpu_adam`.
  std::string full_name(const std::string& name) const override;
  // It has the accelerator that the ops are built for.
  Host host(const Machine& machine) const override;
  Catalog read(const SourceContext& context) const override;
  std::vector<Problem> warnings(const Plan& plan) const override;
  // The last build decides whether DeepSpeed gets its own kernel or ours.
  void record_selection(const Selection& selection, const Strings& made, const Machine& machine,
                        const Prefix& prefix) const override;
};

}  // namespace opsbuild
