// Checks, when the command has ended, that each extension still has the torch that it was built against.
//
// A package's own requirements can make pip replace torch after the build. An installer that opsbuild cannot lend torch
// to, such as Poetry, builds against a torch of its own and then deletes it.
#pragma once

#include "model/machine.hpp"
#include "session/events.hpp"

namespace opsbuild {

// `start` is the platform as it was before the command. What is wrong is added to the tally.
void judge_torches(const Platform& start, Tally& tally);

}  // namespace opsbuild
