// What the GPU's attention kernels pass around: the keys that a block attends to, and partial results.
#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/cuda/words.cuh"
#include "kernels/cuda/workers.cuh"

namespace opsbuild::gpu {

constexpr int kAttentionWarps = 4;

// The query heads that one block takes. A cache head with more gets several neighbouring blocks, and all but one of
// them find it in the L2 cache.
template <typename T>
constexpr int kHeadsOfBlock = sizeof(T) == 2 ? 8 : 4;

// The keys and the query heads of one block. Keys are counted from the span's first.
template <typename T>
struct Span {
  const T* keys;
  const T* values;
  int count;
  int width;
  int heads;
  float scale;
  float distance;       // from the first key to the new token
  const float* slopes;  // [heads], or null

  // Reads a vector of `keys` or `values`. What lies past the last key or the last column is 0.
  OPSBUILD_MATH Elements<T> fetch(const T* array, int key, int column) const {
    Elements<T> words{};
    // A vector of fp32 takes two loads, and the second finds its half of each sector in the L1 cache.
    constexpr Memory kKind = sizeof(T) == 2 ? Memory::kStreamed : Memory::kMayChange;
    read_if<kKind>(key < count && column < width, array + static_cast<uint32_t>(key * width + column), words);
    return words;
  }

  OPSBUILD_MATH float slope_of(int head) const { return slopes != nullptr && head < heads ? slopes[head] : 0; }

  OPSBUILD_MATH float score(float product, int key, float slope) const {
    return key < count ? fmaf(product, scale, (static_cast<float>(key) - distance) * slope) : -HUGE_VALF;
  }
};

// A block's queries in shared memory, padded with zeros. The gap between rows avoids bank conflicts.
template <typename T, int Width>
struct Queries {
  struct alignas(16) Vector {
    Elements<T> words;
  };
  Vector of_head[kHeadsOfBlock<T>][Width / kLanes + 4];

  OPSBUILD_MATH Elements<T> get(int head, int column) const { return of_head[head][column / kLanes].words; }
};

OPSBUILD_MATH float weight_of(float score, float peak) {
  return exp2_of((score - peak) * kLog2E);
}

// Attention over some of the keys, for kLanes columns of one head; attention.hpp explains the fields. The peak starts
// finite, so that a score of -infinity gets a weight of 0 even if it comes first.
struct Partial {
  float peak = -FLT_MAX;
  float total = 0;
  Vec sums{};
};

template <int Count>
OPSBUILD_MATH Partial merged(const Partial (&parts)[Count]) {
  Partial all;
  unrolled<Count>([&](int i) { all.peak = fmaxf(all.peak, parts[i].peak); });
  unrolled<Count>([&](int i) {
    const float rescale = weight_of(parts[i].peak, all.peak);
    all.total += parts[i].total * rescale;
    all.sums = all.sums + parts[i].sums * rescale;
  });
  return all;
}

// Merges the partial results of a warp's groups, each of `group_threads` neighbours, into those of the first group.
OPSBUILD_MATH Partial merged_across_groups(Partial own, int group_threads) {
  for (int distance = kWarpThreads / 2; distance >= group_threads; distance /= 2) {
    const auto theirs = [&](float value) { return __shfl_xor_sync(0xffffffffU, value, distance); };
    own = merged<2>(
        {own, {theirs(own.peak), theirs(own.total), lanewise([&](int i) { return theirs(own.sums.lane[i]); })}});
  }
  return own;
}

// One warp's partial result for one head, in shared memory.
template <int Width>
struct alignas(16) SharedPartial {
  float4 sums[Width / 4];
  float peak;
  float total;

  OPSBUILD_MATH void put_sums(int column, Vec x) {
    sums[column / 4] = {x.lane[0], x.lane[1], x.lane[2], x.lane[3]};
    sums[column / 4 + 1] = {x.lane[4], x.lane[5], x.lane[6], x.lane[7]};
  }

  // One thread calls this for each vector of columns.
  OPSBUILD_MATH void put(int column, const Partial& own) {
    put_sums(column, own.sums);
    if (column == 0) {
      peak = own.peak;
      total = own.total;
    }
  }

  OPSBUILD_MATH Partial get(int column) const {
    const float4 low = sums[column / 4];
    const float4 high = sums[column / 4 + 1];
    return {peak, total, {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}}};
  }
};

}  // namespace opsbuild::gpu
