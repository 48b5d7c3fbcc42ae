// The load test for libraries that setuptools has linked.
//
// Their package is not installed yet, and it or the program around it may prepare the process before it loads them. So
// a library that does not load here may still work, and that is only a warning unless it lacks a symbol of torch's.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

void test_libraries(const protocol::TestLibraries& request, Worker& worker);

}  // namespace opsbuild
