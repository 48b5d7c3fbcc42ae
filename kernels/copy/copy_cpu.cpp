// Copies on the CPU with memcpy, which the C library already tunes for each instruction set.
#include <cstring>

#include "kernels/copy/copy.hpp"
#include "kernels/cpu/split.hpp"

namespace opsbuild {

template <>
void run(const Copy& work, Threads threads) {
  constexpr int64_t kBytesPerThread = 131072;
  split_evenly(work.ranges, threads, kBytesPerThread, [](const ByteRange& range, int64_t begin, int64_t end) {
    std::memcpy(range.target + begin, range.source + begin, end - begin);
  });
}

}  // namespace opsbuild
