// Copies on the GPU. Each range is moved in the widest words for which both its source and its target are aligned.
#include "kernels/copy/copy.hpp"
#include "kernels/cuda/chunks.cuh"

namespace opsbuild {
namespace gpu {

using general::Team;

struct NoOptions {};

struct WordRange {
  ByteRange bytes;
  int word_bytes;
  int64_t size;  // in words, of which the last may be partial
};

template <typename Word>
OPSBUILD_MATH void copy_words(const ByteRange& bytes, Team team) {
  constexpr int64_t kWordBytes = sizeof(Word);
  const Word* __restrict__ const source = reinterpret_cast<const Word*>(bytes.source);
  Word* __restrict__ const target = reinterpret_cast<Word*>(bytes.target);
  const int64_t whole_words = bytes.size / kWordBytes;
  const int64_t end = team.end < whole_words ? team.end : whole_words;
  for (int64_t i = team.begin + team.rank; i < end; i += team.size) target[i] = source[i];

  const int64_t leftover = whole_words * kWordBytes + team.rank;
  if (team.end > whole_words && leftover < bytes.size) bytes.target[leftover] = bytes.source[leftover];
}

OPSBUILD_MATH void compute(NoOptions /*options*/, const WordRange& range, Team team) {
  switch (range.word_bytes) {
    case sizeof(uint4):
      return copy_words<uint4>(range.bytes, team);
    case sizeof(uint32_t):
      return copy_words<uint32_t>(range.bytes, team);
    case sizeof(uint16_t):
      return copy_words<uint16_t>(range.bytes, team);
    default:
      return copy_words<char>(range.bytes, team);
  }
}

inline int widest_word_bytes(const ByteRange& range) {
  const uintptr_t both = reinterpret_cast<uintptr_t>(range.source) | reinterpret_cast<uintptr_t>(range.target);
  for (const int bytes : {16, 4, 2}) {
    if (both % bytes == 0) return bytes;
  }
  return 1;
}

}  // namespace gpu

template <>
void run(const Copy& work, Stream stream) {
  std::vector<gpu::WordRange> ranges;
  ranges.reserve(work.ranges.size());
  for (const ByteRange& range : work.ranges) {
    const int word_bytes = gpu::widest_word_bytes(range);
    ranges.push_back({range, word_bytes, divide_up(range.size, word_bytes)});
  }
  gpu::for_each_chunk(gpu::NoOptions{}, ranges, stream);
}

}  // namespace opsbuild
