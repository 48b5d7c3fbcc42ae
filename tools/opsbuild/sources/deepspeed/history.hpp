// Traces a build back to the installed DeepSpeed, through the builders' answers that the prefix keeps.
#pragma once

#include "sources/history.hpp"

namespace opsbuild {

class DeepSpeedHistory : public History {
 public:
  DeepSpeedHistory(Prefix prefix, DeepSpeed deepspeed) : prefix_(std::move(prefix)), deepspeed_(std::move(deepspeed)) {}

  Trace trace(const Record& record) override;
  std::string rebuild_command(const std::string& name, const Op* op, const Record& newest,
                              const Host& host) const override;
  std::optional<Today> today(const Record& record, const Op* op) const override;
  std::optional<Problem> substitute_misfit(const std::string& name, const Substitute& substitute, const Host& host,
                                           const std::string& options) const override;

 private:
  Prefix prefix_;
  DeepSpeed deepspeed_;
  std::optional<std::vector<Op>> kept_ops_;  // read when first needed
};

}  // namespace opsbuild
