// The transformer kernels, which all treat each row of a matrix alone.
//
// Arrays are contiguous, at any alignment, and all of `dtype`. The arithmetic is fp32 and the result is rounded once.
// Each kernel moves 2 * sizeof(T) bytes an element: its other arrays, and further passes over a row, come from cache.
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

// (x - mean) / sqrt(variance + eps) * weight + bias
struct LayerNorm {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  const void* weight;  // [width]
  const void* bias;    // [width]
  float eps;
};

// x / sqrt(mean(x^2) + eps) * weight
struct RmsNorm {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  const void* weight;  // [width]
  float eps;
};

// The tanh form of GELU, of x + bias
struct BiasGelu {
  static constexpr bool kNeedsWholeRow = false;
  Rows rows;
  const void* bias;  // [width]
};

// softmax(x * scale). Rows come in groups of `queries`, at most `width`: the last of a group sees every column, and
// each row before it one fewer. So queries = 1 masks nothing.
struct Softmax {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  float scale;
  int64_t queries;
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

// x * cos + (-second half of x, first half of x) * sin. The width is even.
struct Rotary {
  static constexpr bool kNeedsWholeRow = true;
  Rows rows;
  const void* cos;  // [table rows, width]
  const void* sin;  // [table rows, width]
  Broadcast table;
};

}  // namespace opsbuild
