// Serves one step of a build by make or ninja, which session/front.hpp has passed on.
//
// A compile of one file takes the road of compile/, and its object and its list of headers are then put where the
// command would have put them. Any other step, such as a link, runs where it is, in its turn and with the repairs of
// its flags. Where that fails, the project's own command has the last word, so no working build is broken.
#pragma once

#include "session/front.hpp"
#include "session/worker.hpp"

namespace opsbuild {

protocol::StepWords serve_build_step(const protocol::BuildStep& step, Worker& worker, const Connection& front);

}  // namespace opsbuild
