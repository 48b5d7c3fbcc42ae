// The two __global__ functions that all kernels run through, one for lists of arrays and one for rows, and their
// launchers. Nothing here allocates, copies to the device or waits for it, so a launch can be captured in a CUDA graph.
#pragma once

#include <vector>

#include "kernels/common/error.hpp"
#include "kernels/cuda/team.cuh"

namespace opsbuild::gpu {

using Executor = Stream;

#include "kernels/common/pieces_kernel.hpp"

// Queues `kernel` with `blocks` blocks of kBlockThreads threads and no dynamic shared memory, and throws if CUDA
// refuses. It calls cudaLaunchKernel instead of using <<<>>>, so that a host compiler can compile this file for
// tests/emulator.
template <typename... Parameters>
void launch(void (*kernel)(Parameters...), int64_t blocks, Stream stream, Parameters... arguments) {
  if (blocks > INT32_MAX) fail("the tensors need more blocks than one CUDA launch can have");
  void* pointers[] = {&arguments...};
  // Older toolkits declare the kernel as `const T*`, from which T cannot be deduced.
  const cudaError_t status =
      cudaLaunchKernel<void(Parameters...)>(kernel, dim3(static_cast<unsigned>(blocks)), dim3(kBlockThreads), pointers,
                                            0, static_cast<cudaStream_t>(stream.handle));
  if (status != cudaSuccess) {
    cudaGetLastError();  // clears the error, which torch would otherwise blame on its own next kernel
    fail("a CUDA kernel could not be launched: %s; `opsbuild report` says whether the op fits this GPU",
         cudaGetErrorString(status));
  }
}

// The items that one launch of chunk_kernel processes. The batch is passed by value as the kernel's argument, which
// avoids a copy to the device but limits it to 4096 bytes. Item i is handled by the blocks from first_block[i] up to
// the next item's first block, one block for each chunk. No item is empty, so first_block is strictly increasing.
template <typename Options, typename Item>
struct Batch {
  static constexpr int kCapacity = (4096 - 16 - sizeof(Options)) / (sizeof(Item) + sizeof(uint32_t));
  Item items[kCapacity];
  uint32_t first_block[kCapacity];
  int count;
  Options options;
};

// Each block finds its item by binary search, and then works on one chunk of it as a single team.
//
// This kernel and row_kernel ask for only two resident blocks on a multiprocessor. Without that bound, ptxas spills
// registers in order to fit more.
template <typename Options, typename Item>
__global__ void __launch_bounds__(kBlockThreads, 2) chunk_kernel(const Batch<Options, Item> batch) {
  int low = 0;
  for (int high = batch.count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (batch.first_block[middle] <= blockIdx.x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const Item item = batch.items[low];
  const int64_t begin = (blockIdx.x - batch.first_block[low]) * kChunk;
  compute(batch.options, item, Team{begin, item.size - begin < kChunk ? item.size : begin + kChunk, kBlockThreads});
}

// Calls compute(options, item, team) on each chunk of each item, with one block for each chunk and one launch for each
// full Batch.
template <typename Options, typename Item>
void for_each_chunk(const Options& options, const std::vector<Item>& items, Stream stream) {
  Batch<Options, Item> batch{};
  static_assert(sizeof batch <= 4096);
  batch.options = options;
  int64_t blocks = 0;
  for (const Item& item : items) {
    if (item.size > 0) {
      batch.items[batch.count] = item;
      batch.first_block[batch.count++] = static_cast<uint32_t>(blocks);
      blocks += divide_up(item.size, kChunk);
    }
    if (batch.count == batch.kCapacity || (batch.count > 0 && &item == &items.back())) {
      launch(chunk_kernel<Options, Item>, blocks, stream, batch);
      batch.count = 0;
      blocks = 0;
    }
  }
}

template <typename T, typename Work>
__global__ void __launch_bounds__(kBlockThreads, 2) row_kernel(const Work work, const RowPieces pieces, int team_size) {
  const int64_t index = int64_t{blockIdx.x} * (kBlockThreads / team_size) + threadIdx.x / team_size;
  // A team past the last row gets an empty range instead of returning, because it must take part in the block's
  // reductions.
  const RowPiece piece = index < pieces.count ? piece_at(pieces, index) : RowPiece{0, 0, 0};
  compute(work, Row<T>{piece.row}, Team{piece.begin, piece.end, team_size});
}

// Calls compute(work, row, team) on each piece of each row. A team is the smallest power of two of threads, up to a
// block, that gives each vector of a piece its own thread. So short rows share a warp, and long rows get a block each.
template <typename T, typename Work>
void for_each_row(const Work& work, RowPieces pieces, Stream stream) {
  int team_size = 1;
  while (team_size < kBlockThreads && int64_t{kLanes} * team_size < pieces.width) team_size *= 2;
  launch(row_kernel<T, Work>, divide_up(pieces.count, kBlockThreads / team_size), stream, work, pieces, team_size);
}

}  // namespace opsbuild::gpu
