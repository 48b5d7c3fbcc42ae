// Attention of one new token per sequence over a cache of keys and values.
//
// Arrays are contiguous, at any alignment, and of `dtype` unless their type says otherwise. The arithmetic is fp32 and
// the result is rounded once. Memory bound: each key and value that is seen is moved once, and the query heads that
// share it find it in cache.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/common/work.hpp"

namespace opsbuild {

// A head's keys are shared out in spans of this many, counted from the first that it sees. The cut depends on neither
// the cache's capacity nor the other sequences, so nor does a result.
constexpr int64_t kSpanKeys = 128;

// On a GPU a block keeps a whole head in registers.
constexpr int64_t kWidestHead = 2048;

// softmax(query . key * scale - slope * (length - 1 - position of the key)) . values, or 0 for a length of 0.
// Neighbouring query heads share a head of the cache. No key or value that is not seen is read.
struct Attention {
  const void* query;       // [batch, heads, width]
  const void* keys;        // [batch, cache_heads, capacity, width]
  const void* values;      // [batch, cache_heads, capacity, width]
  const int64_t* lengths;  // [batch]  clamped to [0, capacity]
  const float* slopes;     // [heads], or null
  void* output;            // [batch, heads, width]  written
  float* scratch;          // [attention_scratch_size()]
  int64_t batch;
  int64_t heads;  // a multiple of cache_heads
  int64_t cache_heads;
  int64_t capacity;
  int64_t width;   // at most kWidestHead
  int64_t window;  // unless 0, only this many of the last keys are seen
  int64_t spans;   // enough for the most keys that any sequence sees
  float scale;
  DType dtype;
};

// Each span of each head leaves a weighted sum of values, its highest score and its total weight.
constexpr int64_t attention_scratch_size(const Attention& work) {
  return work.batch * work.heads * work.spans * (work.width + 2);
}

}  // namespace opsbuild
