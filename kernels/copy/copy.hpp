// Copies many arrays of any dtype in one call. Memory bound: each byte is read once and written once.
#pragma once

#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

// One array to copy. Its source and target may have any alignment. No target overlaps a source or another target.
struct ByteRange {
  const char* source;  // [size]  read
  char* target;        // [size]  written
  int64_t size;
};

struct Copy {
  std::vector<ByteRange> ranges;
};

// A copy has no arithmetic to share between backends, so it specialises run() instead of having a *_kernel.hpp file.
template <>
void run(const Copy& work, Threads threads);

template <>
void run(const Copy& work, Stream stream);

}  // namespace opsbuild
