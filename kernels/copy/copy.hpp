// Copies many arrays of any dtype in one call. Memory bound: each byte is read once and written once.
#pragma once

#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

// Both ends may have any alignment. No target overlaps a source or another target.
struct ByteRange {
  const char* source;  // [size]  read
  char* target;        // [size]  written
  int64_t size;
};

struct Copy {
  std::vector<ByteRange> ranges;
};

template <>
void run(const Copy& work, Threads threads);

template <>
void run(const Copy& work, Stream stream);

}  // namespace opsbuild
