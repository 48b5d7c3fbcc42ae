// What the GPU's launcher must know of each row kernel in order to give a call the kernel for the usual case.
#pragma once

#include <type_traits>

#include "kernels/cuda/vec.cuh"
#include "kernels/rows/rows.hpp"

namespace opsbuild::gpu {

template <typename Work, typename... Candidates>
constexpr bool kIsOneOf = (std::is_same_v<Work, Candidates> || ...);

// Rotary takes whole rows too, but keeps nothing between passes.
template <typename Work>
constexpr bool kReduces = Work::kNeedsWholeRow && !kIsOneOf<Work, Rotary>;

template <typename Work>
constexpr bool kMovesCodes = kIsOneOf<Work, Quantize<8>, Quantize<4>, Dequantize<8>, Dequantize<4>>;

// ---- Whether the operands other than `rows` are usual

// A mask or a table of a batch of heads varies along at most two stretches of axes: the batch, and the tokens.
constexpr int kUsualRuns = 2;

inline bool are_aligned(const Addends& addends) {
  return all_aligned(addends.residual, addends.bias, addends.sum);
}

inline bool has_usual_operands(const LayerNorm& work) {
  return are_aligned(work.addends) && all_aligned(work.weight, work.bias);
}

inline bool has_usual_operands(const RmsNorm& work) {
  return are_aligned(work.addends) && all_aligned(work.weight);
}

inline bool has_usual_operands(const ResidualAdd& work) {
  return all_aligned(work.residual, work.branch, work.bias);
}

inline bool has_usual_operands(const Softmax& work) {
  return all_aligned(work.mask) && work.mask_rows.count <= kUsualRuns && work.window == 0;
}

inline bool has_usual_operands(const Rotary& work) {
  return all_aligned(work.cos, work.sin) && work.table.count <= kUsualRuns && work.rotary_width > 0 &&
         work.rotary_width % (work.interleaved ? kLanes : 2 * kLanes) == 0;
}

// The activations have only a bias, and the scales of codes are read one at a time.
template <typename Work>
bool has_usual_operands([[maybe_unused]] const Work& work) {
  if constexpr (kMovesCodes<Work>) {
    return true;
  } else {
    return all_aligned(work.bias);
  }
}

// ---- The columns that a team should cover at once

inline int64_t columns_at_once(const Rotary& work) {
  return work.interleaved ? work.rotary_width : work.rotary_width / 2;
}

template <typename Work>
int64_t columns_at_once(const Work& work) {
  return work.rows.width;
}

// ---- The order of the rows

// In [heads, tokens, width], every head goes through the same tables. If one head moves so many bytes that they leave
// the L2 cache before the next, each head becomes a stripe, and all heads of a token are taken together.
inline int64_t rows_of_stripe(const Rotary& work, int64_t element_bytes) {
  constexpr int64_t kCachedBytes = int64_t{1} << 24;
  if (work.table.count == 0) return work.rows.count;
  const int64_t rows = work.table.runs[0].period.value() * work.table.runs[0].size.value();
  return 2 * rows * (work.rows.width + work.rotary_width) * element_bytes < kCachedBytes ? work.rows.count : rows;
}

// ---- What a usual call fixes
//
// These set fields to the values that they already have, so that the compiler knows them. `is_plain` says whether the
// work has its one form; see common/work.hpp.

template <typename Work>
OPSBUILD_MATH void assume_usual([[maybe_unused]] Work& work, [[maybe_unused]] bool is_plain) {
  if constexpr (kIsOneOf<Work, LayerNorm, RmsNorm>) {
    if (!is_plain && work.addends.residual == nullptr) __builtin_unreachable();
  }
}

OPSBUILD_MATH void assume_usual(Softmax& work, bool /*is_plain*/) {
  work.window = 0;
  work.mask_rows.count = smaller(work.mask_rows.count, kUsualRuns);
}

OPSBUILD_MATH void assume_usual(Rotary& work, bool is_plain) {
  work.table.count = smaller(work.table.count, kUsualRuns);
  work.interleaved = !is_plain;
}

}  // namespace opsbuild::gpu
