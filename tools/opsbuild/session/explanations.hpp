// Finds the cause and the fix for a command that a job's own tool has run, and that has failed.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

Problem explain_compile(const protocol::ExplainCompile& request, Worker& worker);

}  // namespace opsbuild
