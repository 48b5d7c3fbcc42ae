// Runs a CUDA grid on the host: one block after another, and each thread of a block as a fiber. The blocks of a cluster
// take turns between its exchanges, and have the same shared memory, so none may keep anything there across one.
//
// The schedule is the least forgiving that a GPU may choose. Each warp runs all the way to a barrier before the next
// one starts, and warps go in ascending order in even blocks and descending order in odd ones. So a missing barrier
// gives a wrong answer every time. Threads that disagree on a barrier or a shuffle make the launch fail.
//
// OPSBUILD_EMULATOR_SKIP_BARRIER=LINE ignores the __syncthreads on that line, to show that the tests notice.
// OPSBUILD_EMULATOR_LOG=FILE appends a line for each launch: the kernel's offset in its library, and that library.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <boost/context/fiber.hpp>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace emulator {
namespace {

namespace context = boost::context;

constexpr unsigned kWarpThreads = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxClusterBlocks = 8;

enum class State : uint8_t { kRunning, kAtShuffle, kAtBarrier, kAtClusterExchange, kDone };

// One emulated GPU thread. `fiber` resumes it, and `scheduler` returns from it to run_warp().
struct Thread {
  context::fiber fiber;
  context::fiber scheduler;
  State state = State::kDone;
  Offer offer{};
};

// The state of the launch that is running: the threads of one cluster, which thread and block run now, and the kernel.
struct Machine {
  std::vector<Thread> threads;
  Offer offers_of_warp[kWarpThreads]{};
  std::vector<Offer> offers_of_blocks;
  Thread* block_start = nullptr;
  unsigned thread = 0;
  unsigned block = 0;
  unsigned block_threads = 0;
  int skipped_barrier = 0;
  void (*body)(void*) = nullptr;
  void* body_context = nullptr;
};

thread_local Machine machine;

Thread& current() {
  return machine.block_start[machine.thread];
}

void pause_in(State state) {
  Thread& thread = current();
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
}

// A fiber serves the same thread index in every block, because making stacks would cost more than the kernels do.
context::fiber serve_blocks(context::fiber&& scheduler) {
  current().scheduler = std::move(scheduler);
  for (;;) {
    machine.body(machine.body_context);
    pause_in(State::kDone);
  }
}

// Runs a warp through its shuffles, until it reaches a barrier or finishes. Returns false if its threads diverge: if
// some stop at a shuffle, a barrier or the end while others stop at another of those.
bool run_warp(unsigned first) {
  Thread* const lanes = &machine.block_start[first];
  for (;;) {
    for (unsigned lane = 0; lane < kWarpThreads; ++lane) {
      machine.thread = first + lane;
      Thread& thread = lanes[lane];
      if (!thread.fiber) thread.fiber = context::fiber(serve_blocks);
      thread.state = State::kRunning;
      thread.fiber = std::move(thread.fiber).resume();
      if (thread.state != lanes[0].state) return false;
    }
    if (lanes[0].state != State::kAtShuffle) return true;
    for (unsigned lane = 0; lane < kWarpThreads; ++lane) machine.offers_of_warp[lane] = lanes[lane].offer;
  }
}

bool run_block(unsigned warps) {
  do {
    for (unsigned i = 0; i < warps; ++i) {
      if (!run_warp((machine.block % 2 == 0 ? i : warps - 1 - i) * kWarpThreads)) return false;
    }
    for (size_t warp = 1; warp < warps; ++warp) {
      if (machine.block_start[warp * kWarpThreads].state != machine.block_start[0].state) return false;
    }
  } while (machine.block_start[0].state == State::kAtBarrier);
  return true;
}

bool run_cluster(unsigned first, size_t blocks) {
  std::vector<Offer> offers(blocks);
  do {
    for (size_t i = 0; i < blocks; ++i) {
      machine.block = first + i;
      machine.block_start = &machine.threads[i * machine.block_threads];
      if (!run_block(machine.block_threads / kWarpThreads)) return false;
      if (machine.block_start->state != machine.threads[0].state) return false;
      offers[i] = machine.block_start->offer;
    }
    machine.offers_of_blocks = offers;
  } while (machine.threads[0].state == State::kAtClusterExchange);
  return true;
}

int skipped_barrier_line() {
  const char* const setting = std::getenv("OPSBUILD_EMULATOR_SKIP_BARRIER");
  return setting == nullptr ? 0 : std::atoi(setting);
}

}  // namespace

dim3 thread_index() {
  return dim3(machine.thread);
}

dim3 block_index() {
  return dim3(machine.block);
}

dim3 block_size() {
  return dim3(machine.block_threads);
}

const Offer* exchange_in_warp(const Offer& own) {
  current().offer = own;
  pause_in(State::kAtShuffle);
  return machine.offers_of_warp;
}

const Offer* exchange_in_cluster(const Offer& own) {
  current().offer = own;
  pause_in(State::kAtClusterExchange);
  return machine.offers_of_blocks.data();
}

void log_launch(const void* kernel) {
  const char* const path = std::getenv("OPSBUILD_EMULATOR_LOG");
  Dl_info library{};
  if (path == nullptr || dladdr(kernel, &library) == 0) return;
  const auto offset = static_cast<const char*>(kernel) - static_cast<const char*>(library.dli_fbase);
  std::ofstream(path, std::ios::app) << offset << ' ' << library.dli_fname << '\n';
}

cudaError_t run_grid(dim3 grid, dim3 block, unsigned cluster_blocks, void (*thread)(void* context), void* context) {
  if (grid.x == 0 || cluster_blocks > kMaxClusterBlocks || grid.x % cluster_blocks != 0 || block.x == 0 ||
      block.x > kMaxThreads || block.x % kWarpThreads != 0) {
    return cudaErrorInvalidConfiguration;
  }
  machine.threads.resize(size_t{kMaxClusterBlocks} *
                         kMaxThreads);  // a paused fiber refers to its Thread, so none may move
  machine.block_threads = block.x;
  machine.skipped_barrier = skipped_barrier_line();
  machine.body = thread;
  machine.body_context = context;
  for (unsigned first = 0; first < grid.x; first += cluster_blocks) {
    if (!run_cluster(first, cluster_blocks)) {
      machine.threads.clear();  // unwinds the fibers that are stuck inside the kernel
      return cudaErrorLaunchFailure;
    }
  }
  return cudaSuccess;
}

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names
void __syncthreads(int line) {
  if (line != emulator::machine.skipped_barrier) emulator::pause_in(emulator::State::kAtBarrier);
}

// Emulates the full mask only: every thread of the warp must call it.
float __shfl_sync(unsigned mask, float value, int lane) {
  if (mask != 0xffffffffU) std::abort();
  return emulator::exchange_in_warp({{value}})[lane % emulator::kWarpThreads].values[0];
}

float __shfl_xor_sync(unsigned mask, float value, int distance) {
  return __shfl_sync(mask, value, static_cast<int>(emulator::machine.thread) ^ distance);
}
// NOLINTEND(bugprone-reserved-identifier)

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? "threads disagree on a barrier or a shuffle" : "bad launch configuration";
}
