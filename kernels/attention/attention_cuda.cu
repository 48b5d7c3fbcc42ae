// Attention of one token on the GPU. Heads of the usual widths get the two kernels here, and others the shared code.
//
// A block takes one span of one cache head, and all the query heads that share it. Its threads form 16 groups. A group
// has 8 of the span's keys, and each of its threads has one vector of their columns. So the block holds the span's keys
// in registers while it goes through the query heads, and then the values. A second kernel merges the spans of a head.
//
// Spans are short, so even one sequence of 4,096 keys and 8 cache heads makes 256 blocks.
#include "kernels/attention/attention.hpp"

#define OPSBUILD_KERNEL "kernels/attention/attention_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {
namespace gpu {

constexpr int kGroups = 16;
constexpr int kKeysOfGroup = kSpanKeys / kGroups;
constexpr int kMaxUsualWidth = kWarpThreads * kLanes;
// Each group fetches one query. A cache head with more query heads gets several neighbouring blocks, and all but one of
// them find it in the L2 cache.
constexpr int kHeadsOfBlock = kGroups;

struct Layout {
  int shift;  // a group has 2^shift threads, at least kKeysOfGroup
  int sharers;
  Divisor tiles;  // the blocks for one span
  Divisor spans;
  Divisor cache_heads;
};

// The calling thread's place in its block.
struct Place {
  int group;
  int rank;
  int column;
  bool has_columns;

  OPSBUILD_MATH Place(int shift, int64_t width)
      : group(static_cast<int>(threadIdx.x) >> shift),
        rank(static_cast<int>(threadIdx.x) - (group << shift)),
        column(rank * kLanes),
        has_columns(column < width) {}

  template <typename T>
  OPSBUILD_MATH Vec load_if(bool wanted, const T* row) const {
    Elements<T> words{};
    read_if(wanted && has_columns, row + column, words);
    return unpack<T>(words);
  }
};

// One row of a head's width for each group, in shared memory. The two halves of all vectors lie apart, and 16 floats
// out of step, so that no access has a bank conflict.
class GroupRows {
 public:
  OPSBUILD_MATH void put(int group, int rank, Vec x) {
    unrolled<2>([&](int half) {
      quads_[group][half][rank] = {x.lane[4 * half], x.lane[4 * half + 1], x.lane[4 * half + 2], x.lane[4 * half + 3]};
    });
  }

  OPSBUILD_MATH Vec get(int group, int rank) const {
    const float4 low = quads_[group][0][rank];
    const float4 high = quads_[group][1][rank];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  // Adds up `own` over all groups, and calls use(column, sum) on one thread for each column. The whole block calls it.
  template <typename Use>
  OPSBUILD_MATH void add_up(Place place, Vec own, int width, Use use) {
    put(place.group, place.rank, own);
    __syncthreads();
    const int column = static_cast<int>(threadIdx.x);
    if (column < width) {
      float sum = 0;
      unrolled<kGroups>([&](int group) {
        sum += reinterpret_cast<const float*>(&quads_[group][column >> 2 & 1][column >> 3])[column & 3];
      });
      use(column, sum);
    }
    __syncthreads();  // the next head's sums go to the same place
  }

 private:
  float4 quads_[kGroups][2][kWarpThreads + 4];
};

// Adds up each lane of `x` over a group. The thread of rank r gets the sum of lane r % kLanes. Each of the first three
// steps halves the lanes that a thread has left, so this takes 7 shuffles where a sum for each lane would take 24.
OPSBUILD_MATH float add_up_transposed(Vec x, int rank, int shift) {
  unrolled<3>([&](int step) {
    const int half = kLanes / 2 >> step;
    const bool keeps_upper = (rank & half) != 0;
    each_below<kLanes / 2>(half, [&](int i) {
      const float given = keeps_upper ? x.lane[i] : x.lane[i + half];
      x.lane[i] = (keeps_upper ? x.lane[i + half] : x.lane[i]) + __shfl_xor_sync(0xffffffffU, given, half);
    });
  });
  unrolled<2>([&](int step) {
    if (shift > 3 + step) x.lane[0] += __shfl_xor_sync(0xffffffffU, x.lane[0], kLanes << step);
  });
  return x.lane[0];
}

OPSBUILD_MATH void fetch_into_l2_cache([[maybe_unused]] const void* address) {
#ifdef __CUDACC__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

// Turns one head's scores into weights, in place, and writes the span's peak and total. One warp calls it.
OPSBUILD_MATH void weigh(float4* scores, const Partials& partials, int span) {
  const Workers warp{kWarpThreads, static_cast<int>(threadIdx.x % kWarpThreads)};
  const float4 own = scores[warp.rank];
  // The peak is finite, so that a span whose scores are all -infinity gets weights of 0.
  const float peak = warp.highest(fmaxf(fmaxf(fmaxf(own.x, own.y), fmaxf(own.z, own.w)), -FLT_MAX));
  const auto weight_of = [&](float score) { return exp2_of((score - peak) * kLog2E); };
  const float4 weights{weight_of(own.x), weight_of(own.y), weight_of(own.z), weight_of(own.w)};
  scores[warp.rank] = weights;
  const float total = warp.add_up((weights.x + weights.y) + (weights.z + weights.w));
  if (warp.is_leader()) {
    partials.peaks[span] = peak;
    partials.totals[span] = total;
  }
}

// Blocks are numbered as [batch, cache_heads, spans, tiles].
template <typename T>
__global__ void OPSBUILD_AT_MOST_REGISTERS(128) span_kernel(const Attention work, const Layout layout) {
  static_assert(kKeysOfGroup == kLanes && kSpanKeys == 4 * kWarpThreads);
  __shared__ GroupRows rows;
  __shared__ float4 scores[kHeadsOfBlock][kSpanKeys / 4];

  const int block = static_cast<int>(blockIdx.x);
  const int span = layout.spans.remainder(layout.tiles.quotient(block));
  const int cache_head = layout.spans.quotient(layout.tiles.quotient(block));
  const KeyRange visible = visible_keys(work, layout.cache_heads.quotient(cache_head));
  const int64_t first_key = visible.begin + span * kSpanKeys;
  if (first_key >= visible.end) return;

  const int width = static_cast<int>(work.width);
  const int skipped_heads = layout.tiles.remainder(block) * kHeadsOfBlock;
  const int heads = smaller(layout.sharers - skipped_heads, kHeadsOfBlock);
  const int64_t first_head = int64_t{cache_head} * layout.sharers + skipped_heads;
  const Place place(layout.shift, width);
  const int64_t group_key = first_key + int64_t{place.group} * kKeysOfGroup;
  const auto keys_left = static_cast<int>(smaller<int64_t>(visible.end - group_key, kKeysOfGroup));
  const int64_t start = (cache_head * work.capacity + group_key) * width;
  const T* const keys = static_cast<const T*>(work.keys) + start;
  const T* const values = static_cast<const T*>(work.values) + start;

  Vec held[kKeysOfGroup];
  unrolled<kKeysOfGroup>([&](int key) { held[key] = place.load_if(key < keys_left, keys + key * width); });
  // The values start on their way now, though no registers are free for them until the keys are done.
  each_below<kKeysOfGroup>(place.has_columns ? keys_left : 0,
                           [&](int key) { fetch_into_l2_cache(values + key * width + place.column); });
  const T* const query = static_cast<const T*>(work.query) + (first_head + place.group) * width;
  rows.put(place.group, place.rank, place.load_if(place.group < heads, query));
  __syncthreads();

  const float* const slopes =
      work.slopes == nullptr ? nullptr
                             : work.slopes + layout.cache_heads.remainder(cache_head) * layout.sharers + skipped_heads;
  const auto distance = static_cast<float>(visible.end - 1 - group_key - place.rank);
  OPSBUILD_DO_NOT_UNROLL
  for (int head = 0; head < heads; ++head) {
    const Vec own_query = rows.get(head, place.rank);
    const Vec products = lanewise([&](int key) { return sum_of_lanes(held[key] * own_query); });
    const float score = add_up_transposed(products, place.rank, layout.shift) * work.scale;
    if (place.rank < kKeysOfGroup) {
      const float biased = slopes == nullptr ? score : score - distance * slopes[head];
      reinterpret_cast<float*>(scores[head])[place.group * kKeysOfGroup + place.rank] =
          place.rank < keys_left ? biased : -HUGE_VALF;
    }
  }
  __syncthreads();

  unrolled<kKeysOfGroup>([&](int key) { held[key] = place.load_if(key < keys_left, values + key * width); });
  const int warps = static_cast<int>(blockDim.x / kWarpThreads);
  OPSBUILD_DO_NOT_UNROLL
  for (int head = static_cast<int>(threadIdx.x / kWarpThreads); head < heads; head += warps) {
    weigh(scores[head], partials_of(work, first_head + head), span);
  }
  __syncthreads();

  OPSBUILD_DO_NOT_UNROLL
  for (int head = 0; head < heads; ++head) {
    const float4 low = scores[head][2 * place.group];
    const float4 high = scores[head][2 * place.group + 1];
    const Vec weights{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    Vec sum{};
    unrolled<kKeysOfGroup>([&](int key) { sum = sum + held[key] * weights.lane[key]; });
    float* const sums = partials_of(work, first_head + head).sums + int64_t{span} * width;
    rows.add_up(place, sum, width, [&](int column, float total) { sums[column] = total; });
  }
}

// One block for each head, whose groups take its spans in turn. Each is rescaled from its own peak to the highest.
template <typename T>
__global__ void OPSBUILD_AT_MOST_REGISTERS(64)
    merge_kernel(const Attention work, const Divisor heads, const int shift) {
  __shared__ GroupRows rows;
  const int head = static_cast<int>(blockIdx.x);
  const KeyRange visible = visible_keys(work, heads.quotient(head));
  const auto spans = static_cast<int>(smaller(divide_up(visible.end - visible.begin, kSpanKeys), work.spans));
  const Partials partials = partials_of(work, head);
  const Workers block = Workers::block();

  float peak = -FLT_MAX;
  OPSBUILD_DO_NOT_UNROLL
  for (int span = block.rank; span < spans; span += block.size) peak = fmaxf(peak, partials.peaks[span]);
  peak = block.highest(peak);
  const auto rescale = [&](int span) { return exp2_of((partials.peaks[span] - peak) * kLog2E); };
  float total = 0;
  OPSBUILD_DO_NOT_UNROLL
  for (int span = block.rank; span < spans; span += block.size) total += partials.totals[span] * rescale(span);
  total = block.add_up(total);

  const int width = static_cast<int>(work.width);
  const Place place(shift, width);
  Vec sum{};
  for (int span = place.group; span < spans; span += kGroups) {
    sum = sum + place.load_if(true, partials.sums + int64_t{span} * width) * rescale(span);
  }
  T* const output = static_cast<T*>(work.output) + int64_t{head} * width;
  rows.add_up(place, sum, width, [&](int column, float all) {
    const float result = spans == 0 ? output_without_keys(work, heads.quotient(head)) : all / total;
    output[column] = element_of<T>(pack<T>(broadcast(result)), 0);
  });
}

// Depends on neither the capacity nor the batch, or a sequence's result would.
inline bool is_usual(const Attention& work) {
  return work.batch * work.heads > 0 && work.width > 0 && work.width <= kMaxUsualWidth && work.width % kLanes == 0 &&
         all_aligned(work.query, work.keys, work.values, work.scratch);
}

template <typename T>
void attend_as_usual(const Attention& work, Stream stream) {
  int shift = 3;
  while (kLanes << shift < work.width) ++shift;
  const auto sharers = static_cast<int>(work.heads / work.cache_heads);
  const Layout layout{shift, sharers, Divisor(divide_up(sharers, kHeadsOfBlock)), Divisor(work.spans),
                      Divisor(work.cache_heads)};
  const int64_t blocks = work.batch * work.cache_heads * work.spans * layout.tiles.value();
  if (blocks > 0) launch(span_kernel<T>, {blocks, kGroups << shift}, stream, work, layout);
  launch(merge_kernel<T>, {work.batch * work.heads, kGroups << shift}, stream, work, Divisor(work.heads), shift);
}

}  // namespace gpu

template <typename Work>
void run(const Work& work, Stream stream) {
  if (!gpu::is_usual(work)) return gpu::general::schedule(work, stream);
  with_element_type(work.dtype, [&](auto element) { gpu::attend_as_usual<decltype(element)>(work, stream); });
}

template void run(const Attention&, Stream);

}  // namespace opsbuild
