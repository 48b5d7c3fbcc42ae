// Serves the requests of a program that compiles just in time: each is built as an op, and published in the prefix.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

// Both throw if the op cannot be built. The hook then leaves it to the program's own compile.
protocol::BuiltCall build_call(const protocol::BuildCall& request, Worker& worker);
void build_deepspeed_op(const protocol::BuildDeepSpeedOp& request, Worker& worker);

}  // namespace opsbuild
