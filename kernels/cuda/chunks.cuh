// The GPU's for_each_chunk(), which runs a kernel over a list of arrays in few launches.
#pragma once

#include <vector>

#include "kernels/cuda/general.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/whole.cuh"

namespace opsbuild::gpu {

// The most bytes that a kernel's arguments may take. Some drivers and GPUs of CUDA 12 allow only the smaller number.
constexpr size_t kMaxArgumentBytes = CUDART_VERSION >= 13000 ? 32764 : 4096;
constexpr int kChunkThreads = kMaxThreads;  // the fewer rounds a block needs, the closer together all accesses lie
constexpr int kNoForm = -1;

// The items that one launch processes. The batch is passed by value as the kernel's argument, which avoids a copy to
// the device. Item i is handled by the blocks from first_block[i] up to the next item's first block, one block for each
// chunk from first_chunk[i] on. Each item has a block, so first_block is strictly increasing.
template <typename Options, typename Item>
struct Batch {
  static constexpr int kCapacity = (kMaxArgumentBytes - 16 - sizeof(Options)) / (sizeof(Item) + 2 * sizeof(uint32_t));
  Options options;
  int count;
  uint32_t first_block[kCapacity];
  uint32_t first_chunk[kCapacity];
  Item items[kCapacity];
};

// Each block finds its item by binary search, and then works on one chunk of it as a single team.
template <int Form, typename Options, typename Item>
__global__ void OPSBUILD_AT_MOST_REGISTERS((Form == kNoForm ? 128 : 48))
    chunk_kernel(const Batch<Options, Item> batch) {
  using Team = std::conditional_t<Form == kNoForm, general::Team, looped::Team>;
  using Index = decltype(Team::begin);
  unsigned low = 0;
  for (unsigned high = batch.count; high - low > 1;) {
    const unsigned middle = (low + high) / 2;
    if (batch.first_block[middle] <= blockIdx.x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  Item item = batch.items[low];
  if constexpr (Form != kNoForm) item.assume(Form);
  const Index begin = static_cast<Index>(blockIdx.x - batch.first_block[low] + batch.first_chunk[low]) * Index{kChunk};
  const Index end = smaller(begin + Index{kChunk}, static_cast<Index>(item.size));
  compute(batch.options, item, Team{{kChunkThreads, static_cast<int>(threadIdx.x)}, begin, end});
}

// Returns how many of an item's first positions the kernel of its form can take. If they are not all, they are whole
// chunks, and the general kernel takes the rest.
template <typename Item>
int64_t usual_size(const Item& item) {
  if constexpr (kFormsOf < Item >> 0) {
    if (item.form() < Item::kForms && item.is_aligned() && item.size <= INT32_MAX - 2 * kChunk) {
      return item.size % kLanes == 0 ? item.size : item.size / kChunk * kChunk;
    }
  }
  return 0;
}

// Launches the kernel of one form on what it can take of the items, once for each full Batch.
template <int Form, typename Options, typename Item>
void launch_chunks(const Options& options, const std::vector<Item>& items, Stream stream) {
  Batch<Options, Item> batch{};
  static_assert(sizeof batch <= kMaxArgumentBytes);
  batch.options = options;
  int64_t blocks = 0;
  const auto flush = [&] {
    if (blocks > 0) launch(chunk_kernel<Form, Options, Item>, {blocks, kChunkThreads}, stream, batch);
    blocks = batch.count = 0;
  };
  for (const Item& item : items) {
    if constexpr (Form != kNoForm) {
      if (item.form() != Form) continue;
    }
    const int64_t begin = Form == kNoForm ? usual_size(item) : 0;
    const int64_t end = Form == kNoForm ? item.size : usual_size(item);
    if (begin == end) continue;
    batch.items[batch.count] = item;
    batch.items[batch.count].size = end;
    batch.first_chunk[batch.count] = static_cast<uint32_t>(begin / kChunk);
    batch.first_block[batch.count] = static_cast<uint32_t>(blocks);
    blocks += divide_up(end - begin, kChunk);
    if (++batch.count == batch.kCapacity) flush();
  }
  flush();
  if constexpr (Form + 1 < kFormsOf<Item>) launch_chunks<Form + 1>(options, items, stream);
}

// Calls compute(options, item, team) on each chunk of each item, with one block for each chunk.
template <typename Options, typename Item>
void for_each_chunk(const Options& options, const std::vector<Item>& items, Stream stream) {
  launch_chunks<kNoForm>(options, items, stream);
}

}  // namespace opsbuild::gpu
