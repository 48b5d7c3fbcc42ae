// Explains a command that has failed although no compile has: by its script's exception, or by a suspicion.
#pragma once

#include "session/session.hpp"

namespace opsbuild {

void add_early_failures(const Machine& machine, Tally& tally);

}  // namespace opsbuild
