// The JSON record that `run --output` writes. docs/run.md lists its keys.
#pragma once

#include "session/session.hpp"

namespace opsbuild {

std::string run_record(const Tally& tally, const Session& session, Exit exit, double seconds);

}  // namespace opsbuild
