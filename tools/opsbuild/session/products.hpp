// Judges the libraries that a build has ended in, as `doctor` would once they are installed.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

void judge_wheel(const protocol::JudgeWheel& request, const Worker& worker);

// For the libraries of build tools that have gone into no wheel. Call it when the command has succeeded.
void judge_linked_libraries(const Session& session);

// For a library that was just built and cannot work. Its fix then names --repair, if that could help.
Problem with_offer_of_repair(Problem problem, const SessionSetup& setup);

// A package that is damaged, or lacks code for the GPU, is not.
bool is_at_odds_with_torch(const Problem& problem);

}  // namespace opsbuild
