// Attention of one token on the GPU. Heads of the usual widths get the two kernels here, and others the shared code.
//
// A block takes one span of one cache head, for the query heads that share it. Its warps take a few keys each in turn,
// and do not wait for each other until the span ends. A second kernel merges the spans of a head.
#include "kernels/attention/attention.hpp"

#define OPSBUILD_KERNEL "kernels/attention/attention_kernel.hpp"
#include "kernels/attention/plain_warp.cuh"
#include "kernels/attention/tensor_core_warp.cuh"
#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/hopper.cuh"

namespace opsbuild {
namespace gpu {

constexpr int kAttentionThreads = kAttentionWarps * kWarpThreads;
static_assert(kMaxUsualWidth == int64_t{kWarpThreads} * kLanes);

struct Layout {
  int sharers;    // the query heads for one cache head
  Divisor tiles;  // the blocks for one span
  Divisor cache_heads;
};

template <int Width, int Heads>
OPSBUILD_MATH Partial merged_across_warps(const SharedPartial<Width> (&of_warps)[kAttentionWarps][Heads], int head,
                                          int column) {
  Partial parts[kAttentionWarps];
  unrolled<kAttentionWarps>([&](int warp) { parts[warp] = of_warps[warp][head].get(column); });
  return merged(parts);
}

// Reads `heads` queries of `width` columns. The block must pass a barrier before it uses them.
template <typename T, int Width>
OPSBUILD_MATH void fetch_queries(const T* first, int heads, int width, Queries<T, Width>& queries) {
  constexpr int kVectors = Width / kLanes;
  unrolled<divide_up(kHeadsOfBlock<T> * kVectors, kAttentionThreads)>([&](int round) {
    const int index = round * kAttentionThreads + static_cast<int>(threadIdx.x);
    const int head = index / kVectors;
    const int column = index % kVectors * kLanes;
    Elements<T> words{};
    if (head < heads && column < width) read(first + head * width + column, words);
    if (head < kHeadsOfBlock<T>) queries.of_head[head][index % kVectors] = {words};
  });
}

// The blocks that a multiprocessor should hold at once, which is as many as their registers allow. With
// fewer registers, a warp could not ask for all its keys and values at once.
template <typename T, int Width>
constexpr int kResidentSpans = (kHasTensorCores<T> ? Width <= 128 : sizeof(T) == 4) ? 3 : 2;

// Blocks are numbered as [batch, cache_heads, spans, tiles]. `Width` is the head's, rounded up.
template <typename T, int Width>
__global__ void __launch_bounds__(kAttentionThreads, (kResidentSpans<T, Width>))
    span_kernel(const Attention work, const Layout layout) {
  using Warp = std::conditional_t<kHasTensorCores<T>, TensorCoreWarp<T, Width>, PlainWarp<T, Width>>;
  __shared__ Queries<T, Width> queries;
  __shared__ SharedPartial<Width> of_warps[kAttentionWarps][kHeadsOfBlock<T>];

  const int block = static_cast<int>(blockIdx.x);
  const int number = work.spans.remainder(layout.tiles.quotient(block));
  const int cache_head = work.spans.quotient(layout.tiles.quotient(block));
  const int skipped_heads = layout.tiles.remainder(block) * kHeadsOfBlock<T>;
  const int64_t first_head = int64_t{cache_head} * layout.sharers + skipped_heads;
  const int heads = smaller(layout.sharers - skipped_heads, kHeadsOfBlock<T>);
  wait_for_previous_kernel();
  const KeyRange visible = visible_keys(work, layout.cache_heads.quotient(cache_head));
  fetch_queries(static_cast<const T*>(work.query) + first_head * work.width, heads, static_cast<int>(work.width),
                queries);
  const KeyRange keys = keys_of_span(work, visible, number);
  if (keys.begin == keys.end) return;

  const int64_t start = (cache_head * work.capacity + keys.begin) * work.width;
  const int first_slope = layout.cache_heads.remainder(cache_head) * layout.sharers + skipped_heads;
  const Span<T> span{static_cast<const T*>(work.keys) + start,
                     static_cast<const T*>(work.values) + start,
                     static_cast<int>(keys.end - keys.begin),
                     static_cast<int>(work.width),
                     heads,
                     work.scale,
                     static_cast<float>(visible.end - 1 - keys.begin),
                     work.slopes == nullptr ? nullptr : work.slopes + first_slope};
  const int warp = static_cast<int>(threadIdx.x / kWarpThreads);
  const int lane = static_cast<int>(threadIdx.x % kWarpThreads);

  constexpr int kStride = kAttentionWarps * Warp::kKeys;
  Warp own(span, lane);
  __syncthreads();
  OPSBUILD_DO_NOT_UNROLL
  for (int key = warp * Warp::kKeys; key < span.count; key += kStride) {
    own.fetch_keys(key);
    own.fetch_values(key);
    __syncwarp();  // or ptxas would put some loads off, and the warp would wait for the memory twice
    own.score(queries, key);
    own.add_values();
  }
  own.report(of_warps[warp]);
  __syncthreads();

  const int column = lane * kLanes;
  OPSBUILD_DO_NOT_UNROLL
  for (int head = warp; head < span.heads && column < span.width; head += kAttentionWarps) {
    const Partial all = merged_across_warps(of_warps, head, column);
    const Partials partials = partials_of(work, first_head + head);
    write(partials.sums + number * span.width + column, pack<float>(all.sums));
    if (lane == 0) {
      partials.peaks[number] = all.peak;
      partials.totals[number] = all.total;
    }
  }
}

// One block for each head. Its threads form groups of 2^shift, as wide as a head, which take the spans in turn.
template <typename T>
__global__ void __launch_bounds__(kAttentionThreads)
    merge_kernel(const Attention work, const Divisor heads, const int shift) {
  constexpr int kSpansAtOnce = 4;
  __shared__ SharedPartial<kMaxUsualWidth> of_warps[kAttentionWarps][1];
  const int head = static_cast<int>(blockIdx.x);
  const int width = static_cast<int>(work.width);
  const int group = static_cast<int>(threadIdx.x >> shift);
  const int groups = kAttentionThreads >> shift;
  const int column = (static_cast<int>(threadIdx.x) - (group << shift)) * kLanes;
  const Partials partials = partials_of(work, head);
  // The previous kernel only reads the lengths, and lets this one start only when they are there.
  const KeyRange visible = visible_keys(work, heads.quotient(head));
  const int64_t count = visible.end - visible.begin;
  const int64_t span_keys = span_length(work, visible);
  const auto exists = [&](int span) { return span * span_keys < count; };
  wait_for_previous_kernel();

  Partial own;
  OPSBUILD_DO_NOT_UNROLL
  for (int first = group; exists(first); first += kSpansAtOnce * groups) {
    Partial parts[kSpansAtOnce + 1];
    unrolled<kSpansAtOnce>([&](int i) {
      // A span that does not exist is read as another, so that no branch stands between the loads.
      const int span = exists(first + i * groups) ? first + i * groups : first;
      Elements<float> sums;
      read(partials.sums + span * width + (column < width ? column : 0), sums);
      parts[i] = {partials.peaks[span], partials.totals[span], unpack<float>(sums)};
    });
    unrolled<kSpansAtOnce>([&](int i) {
      if (!exists(first + i * groups)) parts[i] = {};
    });
    parts[kSpansAtOnce] = own;
    own = merged(parts);
  }
  own = merged_across_groups(own, 1 << shift);
  if (threadIdx.x % kWarpThreads >> shift == 0) of_warps[threadIdx.x / kWarpThreads][0].put(column, own);
  __syncthreads();

  if (group > 0 || column >= width) return;
  const Partial all = merged_across_warps(of_warps, 0, column);
  const Vec result =
      count == 0 ? broadcast(output_without_keys(work, heads.quotient(head))) : all.sums * reciprocal(all.total);
  write(static_cast<T*>(work.output) + int64_t{head} * width + column, pack<T>(result));
}

// Depends on neither the capacity nor the batch, or a sequence's result would.
inline bool is_usual(const Attention& work) {
  return work.batch * work.heads > 0 && has_usual_heads(work) && all_aligned(work.output, work.scratch);
}

template <typename T>
void attend_as_usual(const Attention& work, Stream stream) {
  const int shift = work.width <= 64 ? 3 : work.width <= 128 ? 4 : 5;
  const auto kernel = shift == 3 ? span_kernel<T, 64> : shift == 4 ? span_kernel<T, 128> : span_kernel<T, 256>;
  const auto sharers = static_cast<int>(work.heads / work.cache_heads);
  const Layout layout{sharers, Divisor(divide_up(sharers, kHeadsOfBlock<T>)), Divisor(work.cache_heads)};
  const int64_t blocks = work.batch * work.cache_heads * work.spans.value() * layout.tiles.value();
  launch_early(kernel, {blocks, kAttentionThreads}, stream, work, layout);
  launch_early(merge_kernel<T>, {work.batch * work.heads, kAttentionThreads}, stream, work, Divisor(work.heads), shift);
}

}  // namespace gpu

template <typename Work>
void run(const Work& work, Stream stream) {
  if (!gpu::is_usual(work)) return gpu::general::schedule(work, stream);
  with_element_type(work.dtype, [&](auto element) { gpu::attend_as_usual<decltype(element)>(work, stream); });
}

template void run(const Attention&, Stream);

}  // namespace opsbuild
