#include "sources/deepspeed/history.hpp"

#include <fmt/format.h>

#include "sources/deepspeed/builders.hpp"

namespace opsbuild {
namespace {

std::string deepspeed_command(const std::string& name, const std::string& accelerator, const char* option) {
  return fmt::format("{}opsbuild build --from deepspeed{} {}",
                     accelerator.empty() || accelerator == "cuda" ? "" : "DS_ACCELERATOR=" + accelerator + " ", option,
                     name.substr(name.find('.') + 1));
}

}  // namespace

Trace DeepSpeedHistory::trace(const Record& record) {
  if (!kept_ops_) kept_ops_ = kept_builder_ops(prefix_, deepspeed_);
  for (const Op& op : *kept_ops_) {
    if (op.name == record.name && op.needs.at("accelerator") == record.needs.accelerator) return {.op = &op};
  }
  return {};
}

std::string DeepSpeedHistory::rebuild_command(const std::string& name, const Op* /*op*/, const Record& newest,
                                              const Host& host) const {
  return deepspeed_command(name, host.accelerator.empty() ? newest.needs.accelerator : host.accelerator, "");
}

// There is no entry to compare. The builders' files are among the build's inputs, and stand for one.
std::optional<Today> DeepSpeedHistory::today(const Record& record, const Op* /*op*/) const {
  if (deepspeed_.root.empty() || record.needs.deepspeed != deepspeed_.version) return std::nullopt;
  return Today{.root = deepspeed_.root, .manifest = deepspeed_.root / ""};
}

std::optional<Problem> DeepSpeedHistory::substitute_misfit(const std::string& name, const Substitute& substitute,
                                                           const Host& host, const std::string& options) const {
  Needs needs;
  needs.deepspeed = substitute.deepspeed;
  return deepspeed_misfit(needs, host, deepspeed_command(name, host.accelerator, " --substitute") + options);
}

}  // namespace opsbuild
