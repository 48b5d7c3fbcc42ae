// The one way that kernels and bindings report a failure. Python sees it as a RuntimeError.
#pragma once

namespace opsbuild {

// Throws std::runtime_error with a printf-style message.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

}  // namespace opsbuild
