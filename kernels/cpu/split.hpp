// Shares a list of arrays among threads by element count, so that one huge tensor and a thousand small ones keep
// all threads equally busy.
#pragma once

#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

// With fewer elements than this, waking a thread costs more than it saves.
constexpr int64_t kElementsPerThread = 16384;
// The most elements that a thread claims at a time.
constexpr int64_t kMaxShare = 64 * kChunk;

template <typename Body>
void parallel_for(Threads threads, int64_t count, int64_t grain, Body body) {
  if (count <= grain) return body(0, count);
  const auto call = [](int64_t begin, int64_t end, void* context) { (*static_cast<Body*>(context))(begin, end); };
  threads.parallel_for(count, grain, call, &body);
}

// Calls body(item, begin, end) on ranges that cover [0, item.size) of every item once. Each range starts at a
// multiple of kChunk. There is at most one thread for every `grain` elements.
template <typename Item, typename Body>
void split_evenly(const std::vector<Item>& items, Threads threads, int64_t grain, Body body) {
  int64_t total = 0;
  for (const Item& item : items) total += item.size;

  // Think of the items as laid end to end. Each thread repeatedly claims the next `share` elements, and processes the
  // chunks that start inside them. A thread that is slowed down then claims fewer shares. On a machine shared with
  // other work, this makes Adam 6% faster than giving each of two threads a fixed half.
  int64_t claimed = 0;
  parallel_for(threads, total, grain, [&](int64_t fair_begin, int64_t fair_end) {
    const int64_t share = fair_end - fair_begin < kMaxShare ? fair_end - fair_begin : kMaxShare;
    int64_t share_begin = 0;
    int64_t share_end = 0;
    int64_t start = 0;
    for (auto item = items.begin(); item != items.end();) {
      if (start < share_end) {
        const int64_t begin = share_begin > start ? divide_up(share_begin - start, kChunk) * kChunk : 0;
        const int64_t limit = divide_up(share_end - start, kChunk) * kChunk;
        const int64_t end = limit < item->size ? limit : item->size;
        if (begin < end) body(*item, begin, end);
      }
      if (start + item->size <= share_end) {
        start += item++->size;
      } else {
        share_begin = __atomic_fetch_add(&claimed, share, __ATOMIC_RELAXED);
        share_end = share_begin + share;
      }
    }
  });
}

}  // namespace opsbuild
