// Builds the libraries that another tool has described in a ninja file, and says what each was made from.
//
// The compiles take the same road as a setup.py's. The steps after them, such as the link, run as the tool has written
// them. Every output goes into the work folder, so the tool's own cache is neither read nor changed.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

// Throws an Error if the commands cannot be taken over. A library that fails has its problem in the answer.
protocol::BuiltLibraries build_libraries(const protocol::BuildLibraries& request, Worker& worker);

}  // namespace opsbuild
