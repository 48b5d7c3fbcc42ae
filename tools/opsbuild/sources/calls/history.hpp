// Traces a build that `run` has made for a call. No manifest has it, so only the program can ask for it again.
#pragma once

#include "sources/history.hpp"

namespace opsbuild {

class CallHistory : public History {
 public:
  Trace trace(const Record& /*record*/) override { return {}; }

  std::string rebuild_command(const std::string& /*name*/, const Op* /*op*/, const Record& /*newest*/,
                              const Host& /*host*/) const override {
    return "opsbuild run";
  }

  std::optional<Today> today(const Record& record, const Op* /*op*/) const override {
    if (!record.is_live_call()) return std::nullopt;
    return Today{.root = record.fingerprint->folder, .manifest = "its program"};
  }
};

}  // namespace opsbuild
