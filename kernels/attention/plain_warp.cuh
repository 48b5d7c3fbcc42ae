// One warp's share of a span, with ordinary arithmetic. It serves fp32, and GPUs older than compute capability 8.0.
//
// The warp's threads form groups that are as wide as a head, with one vector of columns for each thread. Each group has
// its own keys and its own running softmax. attention_cuda.cu says in which order the functions are called.
#pragma once

#include "kernels/attention/partial.cuh"

namespace opsbuild::gpu {

template <typename T, int Width>
class PlainWarp {
  static constexpr int kHeads = kHeadsOfBlock<T>;
  static constexpr int kGroupThreads = Width / kLanes;
  static constexpr int kKeysOfGroup = 4;

 public:
  static constexpr int kKeys = kWarpThreads / kGroupThreads * kKeysOfGroup;

  OPSBUILD_MATH PlainWarp(const Span<T>& span, int lane)
      : span_(span), group_(lane / kGroupThreads), column_(lane % kGroupThreads * kLanes) {}

  OPSBUILD_MATH void fetch_keys(int first) {
    unrolled<kKeysOfGroup>([&](int i) { keys_[i] = span_.fetch(span_.keys, own_key(first, i), column_); });
  }

  OPSBUILD_MATH void fetch_values(int first) {
    unrolled<kKeysOfGroup>([&](int i) { values_[i] = span_.fetch(span_.values, own_key(first, i), column_); });
  }

  OPSBUILD_MATH void score(const Queries<T, Width>& queries, int first) {
    each_below<kHeads>(span_.heads, [&](int head) {
      const Vec query = unpack<T>(queries.get(head, column_));
      const float slope = span_.slope_of(head);
      unrolled<kKeysOfGroup>([&](int i) {
        const float product = add_up_group(sum_of_lanes(unpack<T>(keys_[i]) * query));
        scores_[head][i] = span_.score(product, own_key(first, i), slope);
      });
    });
  }

  OPSBUILD_MATH void add_values() {
    each_below<kHeads>(span_.heads, [&](int head) {
      Partial& own = so_far_[head];
      float peak = own.peak;
      unrolled<kKeysOfGroup>([&](int i) { peak = fmaxf(peak, scores_[head][i]); });
      const float rescale = weight_of(own.peak, peak);
      // These keys are added up first, since one by one they might be rounded away beside a large running sum.
      Partial added;
      unrolled<kKeysOfGroup>([&](int i) {
        const float weight = weight_of(scores_[head][i], peak);
        added.total += weight;
        added.sums = added.sums + unpack<T>(values_[i]) * weight;
      });
      own = {peak, own.total * rescale + added.total, own.sums * rescale + added.sums};
    });
  }

  OPSBUILD_MATH void report(SharedPartial<Width>* of_heads) const {
    each_below<kHeads>(span_.heads, [&](int head) {
      const Partial all = merged_across_groups(so_far_[head], kGroupThreads);
      if (group_ == 0) of_heads[head].put(column_, all);
    });
  }

 private:
  OPSBUILD_MATH int own_key(int first, int i) const { return first + group_ * kKeysOfGroup + i; }

  static OPSBUILD_MATH float add_up_group(float value) {
    OPSBUILD_UNROLL
    for (int distance = 1; distance < kGroupThreads; distance *= 2)
      value += __shfl_xor_sync(0xffffffffU, value, distance);
    return value;
  }

  Span<T> span_;
  int group_;
  int column_;
  Elements<T> keys_[kKeysOfGroup]{};
  Elements<T> values_[kKeysOfGroup]{};
  float scores_[kHeads][kKeysOfGroup]{};
  Partial so_far_[kHeads];
};

}  // namespace opsbuild::gpu
