// All that the bindings use of torch's CUDA API. gpu.cpp defines these functions, and only builds with CUDA link it.
// tests/emulator links its own definitions instead.
#pragma once

#include "ops/common/operand.hpp"

namespace opsbuild {

bool is_gpu(Device device);

// Calls launch(work, stream) with `device` made current, and torch's current stream on it.
void with_current_stream(Device device, void (*launch)(const void* work, Stream stream), const void* work);

}  // namespace opsbuild
