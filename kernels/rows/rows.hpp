// The transformer kernels that treat each row of a matrix alone.
//
// Arrays are contiguous, at any alignment, and of `dtype` unless their type says otherwise. The arithmetic is fp32 and
// a result is rounded once. A kernel moves each [count, width] array once: its other arrays, and further passes over a
// row, come from cache.
#pragma once

#include <cmath>

#include "kernels/common/work.hpp"

namespace opsbuild {

// Either count may be 0, and their product may be above 2^31.
struct Rows {
  const void* input;  // [count, width]  read
  void* output;       // [count, width]  written; overlaps no other array
  int64_t count;
  int64_t width;
  DType dtype;
};

// What a norm adds to its input first. Each array may be null, and the others are null if `residual` is.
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
};

// x / sqrt(mean(x^2) + eps) * weight
struct RmsNorm {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  Addends addends;
  const void* weight;  // [width]
  float eps;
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

// Finds the row of a table that is broadcast against the input: the sum of row / period % size * stride over the runs.
// A run is a stretch of neighbouring axes along which the table varies.
struct Broadcast {
  static constexpr int kMostRuns = 4;
  struct Run {
    int64_t period;
    int64_t size;
    int64_t stride;
  };
  Run runs[kMostRuns];
  int count;
};

// softmax(x * scale + mask - slope * |column - position|) over the columns that a row sees; the others become 0.
// Rows come as [..., heads, queries]. The last query's position is the last column, and each before it is one less.
struct Softmax {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  float scale;
  int64_t queries;
  bool causal;       // a row sees no column past its position; needs queries <= width
  int64_t window;    // unless 0, a causal row sees at most this many columns
  const void* mask;  // [mask rows, width], or null
  Broadcast mask_rows;
  const float* slopes;  // [heads], or null
  int64_t heads;
};

// x * cos + turned * sin on the first `turned` columns, an even number; the others are copied. Turning takes each pair
// (a, b) to (-b, a). A pair is two neighbours if `interleaved`, and otherwise two columns turned / 2 apart.
struct Rotary {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  const void* cos;  // [table rows, rotary_width]
  const void* sin;  // [table rows, rotary_width]
  Broadcast table;
  int64_t rotary_width;
  bool interleaved;
};

// A row is one group, of whole bytes. Its scale is max |x| / (2^(CodeBits - 1) - 1), or infinity if an element is not
// finite. The output is x / scale as packed codes, [count, width * CodeBits / 8]; all 0 if the scale is 0 or infinity.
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

// Instantiates run() for all of these, on Threads or on a Stream.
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
