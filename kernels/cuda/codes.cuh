// The GPU's load_codes() and store_codes(), which move the packed 8-bit or 4-bit integers of a quantized tensor.
// common/backend_contract.hpp gives the format.
#pragma once

#include <type_traits>

#include "kernels/cuda/vec.cuh"

namespace opsbuild::gpu {

// The integer type that holds the eight codes of one Vec.
template <int CodeBits>
using Packed = std::conditional_t<CodeBits == 8, uint64_t, uint32_t>;

template <int CodeBits>
OPSBUILD_MATH Vec load_codes(const uint8_t* bytes, Lanes at) {
  using Word = Packed<CodeBits>;
  const uint8_t* const source = bytes + at.index / (8 / CodeBits);
  Word word = 0;
  if (is_full_and_aligned<Word>(source, at)) {
    word = *reinterpret_cast<const Word*>(source);
  } else {
    for (int i = 0; i < at.count * CodeBits / 8; ++i) word |= Word{source[i]} << (8 * i);
  }
  return lanewise([&](int i) {
    const uint32_t at_top = static_cast<uint32_t>(word >> (CodeBits * i)) << (32 - CodeBits);
    return static_cast<float>(static_cast<int32_t>(at_top) >> (32 - CodeBits));
  });
}

// Rounds to nearest, ties to even. Every rounded lane must fit in a code.
template <int CodeBits>
OPSBUILD_MATH void store_codes(uint8_t* bytes, Lanes at, Vec x) {
  using Word = Packed<CodeBits>;
  Word word = 0;
  OPSBUILD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const auto code = static_cast<uint32_t>(static_cast<int32_t>(rintf(x.lane[i])));
    word |= Word{code & ((1U << CodeBits) - 1)} << (CodeBits * i);
  }
  uint8_t* const target = bytes + at.index / (8 / CodeBits);
  if (is_full_and_aligned<Word>(target, at)) {
    *reinterpret_cast<Word*>(target) = word;
  } else {
    for (int i = 0; i < at.count * CodeBits / 8; ++i) target[i] = static_cast<uint8_t>(word >> (8 * i));
  }
}

}  // namespace opsbuild::gpu
