// The inputs of a link that has just ended: what the linker says that it read, and where it looked first.
#pragma once

#include "inputs/observer.hpp"
#include "model/commands.hpp"

namespace opsbuild {

// `output` is what the link printed, which is where a linker with no dependency file lists its inputs.
StepInputs find_link_inputs(const Commands& commands, const std::string& output, Observer& observer);

}  // namespace opsbuild
