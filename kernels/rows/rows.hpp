// The transformer kernels that process each row of a matrix independently of the others.
//
// Each struct with a `rows` member describes one call of run(). Its kNeedsWholeRow says whether one team must process a
// whole row, as a reduction needs; otherwise a long row is cut into chunks. opsbuild/reference.py has each formula in
// plain torch.
//
// Arrays are contiguous, at any alignment, and of `dtype` unless their type says otherwise. The arithmetic is fp32 and
// a result is rounded once. The kernels are memory bound: each [count, width] array moves to or from memory once, while
// the other arrays, and further passes over a row, come from the cache.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/common/divisor.hpp"

namespace opsbuild {

// The input and output of a row kernel. `count` or `width` may be 0, and their product may be above 2^31.
struct Rows {
  const void* input;  // [count, width]  read
  void* output;       // [count, width]  written; overlaps no other array
  int64_t count;
  int64_t width;
  DType dtype;
};

// What a norm adds to its input before normalising it, and where it writes that sum. Each array may be null. If
// `residual` is null, the other two must be null as well.
struct Addends {
  const void* residual;  // [count, width]
  const void* bias;      // [width]
  void* sum;             // [count, width]  written
};

// (x - mean) / sqrt(variance + eps) * weight + bias
struct LayerNorm {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  Addends addends;
  const void* weight;  // [width]
  const void* bias;    // [width]
  float eps;

  // The one form has no addends.
  static constexpr int kForms = 1;
  int form() const { return addends.residual == nullptr ? 0 : kForms; }
  OPSBUILD_ANYWHERE void assume(int /*form*/) { addends = {}; }
};

// x / sqrt(mean(x^2) + eps) * weight
struct RmsNorm {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  Addends addends;
  const void* weight;  // [width]
  float eps;

  // The one form has no addends.
  static constexpr int kForms = 1;
  int form() const { return addends.residual == nullptr ? 0 : kForms; }
  OPSBUILD_ANYWHERE void assume(int /*form*/) { addends = {}; }
};

enum class Activation : uint8_t { kNone, kRelu, kTanhGelu, kErfGelu, kSilu };

// activation(x + bias)
template <Activation>
struct Biased {
  static constexpr bool kNeedsWholeRow = false;
  Rows rows;
  const void* bias;  // [width]
};

// a * activation(b), where a and b are the halves of x + bias. So the input is [count, 2 * width].
template <Activation>
struct Gated {
  static constexpr bool kNeedsWholeRow = false;
  Rows rows;
  const void* bias;  // [2 * width], or null
};

// x + (residual + branch + bias) * scale
struct ResidualAdd {
  static constexpr bool kNeedsWholeRow = false;
  Rows rows;
  const void* residual;  // [count, width]
  const void* branch;    // [count, width], or null
  const void* bias;      // [width], or null
  float scale;
};

// Maps a row of the input to a row of a table, such as a mask, whose leading axes are broadcast against the input's. A
// run is a stretch of neighbouring axes along which the table varies. The table's row is the sum, over the first
// `count` runs, of input row / period % size * stride.
struct Broadcast {
  static constexpr int kMaxRuns = 4;
  struct Run {
    Divisor period;  // the input rows from one index of the run to the next
    Divisor size;    // the product of the run's axes
    int64_t stride;  // the table rows from one index of the run to the next
  };
  Run runs[kMaxRuns];
  int count;
};

// softmax(x * scale + mask - slope * |column - position|) over the columns that a row may attend to; the others become
// 0. Rows are ordered as [..., heads, queries], and each column is a key. The queries are the last of the keys, so
// query i has the position width - queries + i.
struct Softmax {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  float scale;
  Divisor queries;
  bool causal;       // a row sees no column past its position; needs queries <= width
  int64_t window;    // unless 0, a causal row sees at most this many columns; at most the width
  const void* mask;  // [mask rows, width], or null
  Broadcast mask_rows;
  const float* slopes;  // [heads], or null
  Divisor heads;

  // The one form has neither a mask nor slopes nor a window.
  static constexpr int kForms = 1;
  int form() const { return mask == nullptr && slopes == nullptr && window == 0 ? 0 : kForms; }
  OPSBUILD_ANYWHERE void assume(int /*form*/) {
    mask = slopes = nullptr;
    window = mask_rows.count = 0;
  }
};

// x * cos + rotated * sin on the first `rotary_width` columns, an even number; the others are copied. `rotated` is x
// with each pair (a, b) replaced by (-b, a). A pair is two neighbouring columns if `interleaved`, and otherwise two
// columns that are rotary_width / 2 apart.
struct Rotary {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  const void* cos;  // [table rows, rotary_width]
  const void* sin;  // [table rows, rotary_width]
  Broadcast table;
  int64_t rotary_width;
  bool interleaved;

  // The one form pairs the halves.
  static constexpr int kForms = 1;
  int form() const { return interleaved ? kForms : 0; }
  OPSBUILD_ANYWHERE void assume(int /*form*/) { interleaved = false; }
};

// Symmetric quantization to codes, which are signed integers of CodeBits bits. Each row is one group with its own
// scale, and its codes must fill whole bytes. The scale is max |x| / (2^(CodeBits - 1) - 1), or infinity if an element
// is not finite. The output is x / scale as packed codes, [count, width * CodeBits / 8], or all 0 if the scale is 0 or
// infinity.
template <int CodeBits>
struct Quantize {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  float* scales;  // [count]  written
};

// code * scale. The input is what Quantize wrote.
template <int CodeBits>
struct Dequantize {
  static constexpr bool kNeedsWholeRow = false;
  Rows rows;
  const float* scales;  // [count]
};

// Instantiates run() for every row kernel. `Executor` is Threads in rows_cpu.cpp, and Stream in rows_cuda.cu.
#define OPSBUILD_ROW_KERNELS(Executor)                               \
  template void run(const LayerNorm&, Executor);                     \
  template void run(const RmsNorm&, Executor);                       \
  template void run(const Biased<Activation::kNone>&, Executor);     \
  template void run(const Biased<Activation::kRelu>&, Executor);     \
  template void run(const Biased<Activation::kTanhGelu>&, Executor); \
  template void run(const Gated<Activation::kErfGelu>&, Executor);   \
  template void run(const Gated<Activation::kSilu>&, Executor);      \
  template void run(const ResidualAdd&, Executor);                   \
  template void run(const Softmax&, Executor);                       \
  template void run(const Rotary&, Executor);                        \
  template void run(const Quantize<8>&, Executor);                   \
  template void run(const Quantize<4>&, Executor);                   \
  template void run(const Dequantize<8>&, Executor);                 \
  template void run(const Dequantize<4>&, Executor);

}  // namespace opsbuild
