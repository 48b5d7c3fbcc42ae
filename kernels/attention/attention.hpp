// Attention of one new token per sequence over a cache of keys and values.
//
// Arrays are contiguous, at any alignment, and of `dtype` unless their type says otherwise. The arithmetic is fp32 and
// the result is rounded once. Memory bound: each key and value that is attended to is read from memory once, for all
// the query heads that share it.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/common/divisor.hpp"

namespace opsbuild {

// The keys that a head attends to are divided into spans, which are processed in parallel. Short spans let one sequence
// fill a large GPU, and long ones leave a large batch fewer partial results to write and merge. So a span has
// kShortestSpan keys until there are kFewSpans, and then grows to kUsualSpan. The boundaries depend on neither the
// cache's capacity nor the other sequences in the batch, so a sequence's result does not either.
constexpr int64_t kShortestSpan = 128;
constexpr int64_t kUsualSpan = 256;
constexpr int64_t kFewSpans = 16;

// The largest `width`. On a GPU, one block must hold a head's running sum of values in its registers.
constexpr int64_t kMaxHeadWidth = 2048;

// softmax(query . key * scale - slope * (length - 1 - position of the key)) . values, or 0 for a length of 0. Each
// heads / cache_heads neighbouring query heads share one head of the cache. Keys and values beyond a sequence's length,
// or before its window, are never read, so they may be uninitialised.
struct Attention {
  const void* query;       // [batch, heads, width]
  const void* keys;        // [batch, cache_heads, capacity, width]
  const void* values;      // [batch, cache_heads, capacity, width]
  const int64_t* lengths;  // [batch]  one outside [0, capacity] makes its output NaN
  const float* slopes;     // [heads], or null
  void* output;            // [batch, heads, width]  written
  float* scratch;          // [attention_scratch_size()]
  int64_t batch;
  int64_t heads;  // a multiple of cache_heads
  int64_t cache_heads;
  int64_t capacity;
  int64_t width;   // at most kMaxHeadWidth
  int64_t window;  // unless 0, only this many of the last keys are attended to
  Divisor spans;   // from spans_for()
  float scale;
  DType dtype;
};

// Says whether a GPU has its fast kernels for these inputs.
constexpr int64_t kMaxUsualWidth = 256;
inline bool has_usual_heads(const Attention& work) {
  return work.width > 0 && work.width <= kMaxUsualWidth && work.width % 8 == 0 &&
         all_aligned(work.query, work.keys, work.values);
}

enum class Processor : uint8_t { kCpu, kGpu };

// Returns the spans for each head, if no sequence attends to more than `most_keys`. With the GPU's fast kernels, spans
// grow further where a sequence would have more than can run at once. The other kernels add a span's keys one by one,
// and would lose digits in a longer one.
inline Divisor spans_for(const Attention& work, int64_t most_keys, Processor processor) {
  constexpr int64_t kSpansOfSequence = 256;
  constexpr int64_t kManyHeads = 32;
  const int64_t wanted = most_keys > kFewSpans * kUsualSpan ? divide_up(most_keys, kUsualSpan)
                                                            : smaller(divide_up(most_keys, kShortestSpan), kFewSpans);
  if (processor == Processor::kCpu || !has_usual_heads(work) || work.cache_heads == 0) return Divisor(wanted);
  return Divisor(smaller(wanted, kSpansOfSequence / smaller(work.cache_heads, kManyHeads)));
}

// Returns the number of floats in `scratch`. Each span of each head stores a weighted sum of values, its highest score
// and its total weight there.
inline int64_t attention_scratch_size(const Attention& work) {
  return work.batch * work.heads * work.spans.value() * (work.width + 2);
}

// The positions [begin, end) of a sequence's cache that its new token attends to.
struct KeyRange {
  int64_t begin;
  int64_t end;
};

// A sequence whose length does not fit the cache sees no key.
OPSBUILD_ANYWHERE KeyRange visible_keys(const Attention& work, int64_t sequence) {
  const int64_t given = work.lengths[sequence];
  const int64_t length = given < 0 || given > work.capacity ? 0 : given;
  return {work.window > 0 && work.window < length ? length - work.window : 0, length};
}

// Returns the keys in each span of a sequence but its last. It is a multiple of the 16 that tensor cores take at once.
OPSBUILD_ANYWHERE int64_t span_length(const Attention& work, KeyRange visible) {
  const int64_t keys = visible.end - visible.begin;
  const int64_t wanted =
      keys < kFewSpans * kShortestSpan ? kShortestSpan : smaller(divide_up(keys, kFewSpans), kUsualSpan);
  const int64_t even_share = work.spans.quotient(keys + work.spans.value() - 1);
  return ((even_share > wanted ? even_share : wanted) + 15) & -16;
}

// A short sequence leaves its later spans empty.
OPSBUILD_ANYWHERE KeyRange keys_of_span(const Attention& work, KeyRange visible, int64_t span) {
  const int64_t length = span_length(work, visible);
  const int64_t begin = smaller(visible.begin + span * length, visible.end);
  return {begin, smaller(begin + length, visible.end)};
}

// The output of a sequence that sees no key. A kernel cannot raise an error, so NaN reports a bad length.
OPSBUILD_ANYWHERE float output_without_keys(const Attention& work, int64_t sequence) {
  return work.lengths[sequence] == 0 ? 0 : NAN;
}

// The partial results that the spans of one head write to the scratch array. A span's peak is its highest score. Its
// weights are exp(score - peak), its total is their sum, and its `sums` are the values summed with those weights.
struct Partials {
  float* sums;    // [spans, width]
  float* peaks;   // [spans]
  float* totals;  // [spans]
};

// `head` is an index into [batch, heads], flattened.
OPSBUILD_ANYWHERE Partials partials_of(const Attention& work, int64_t head) {
  const int64_t spans = work.spans.value();
  float* const peaks = work.scratch + (work.batch * work.heads * work.width + 2 * head) * spans;
  return {work.scratch + head * spans * work.width, peaks, peaks + spans};
}

}  // namespace opsbuild
