// Hides the real header of this name. OPSBUILD_EMULATOR_NO_CLUSTERS=1 plays a GPU older than compute capability 9.0.
#pragma once

#include <cstdlib>

#include "kernels/cuda/launch.cuh"

namespace opsbuild::gpu {

constexpr int kMaxClusterBlocks = 8;

template <typename Kernel>
bool has_hopper_code(Kernel /*kernel*/) {
  return std::getenv("OPSBUILD_EMULATOR_NO_CLUSTERS") == nullptr;
}

template <typename... Parameters>
void launch_clusters(void (*kernel)(Parameters...), Grid grid, int cluster_blocks, Stream /*stream*/,
                     const Parameters&... arguments) {
  if (cluster_blocks > 1 && !has_hopper_code(kernel)) fail("this GPU has no clusters");
  void* pointers[] = {const_cast<Parameters*>(&arguments)...};
  require_launched(launch_emulated(kernel, grid.checked_blocks(), dim3(grid.threads), cluster_blocks, pointers));
}

template <typename... Parameters>
void launch_early(void (*kernel)(Parameters...), Grid grid, Stream stream, const Parameters&... arguments) {
  launch(kernel, grid, stream, arguments...);
}

inline void wait_for_previous_kernel() {}

struct ClusterExchange {
  explicit ClusterExchange(int /*blocks*/) {}

  static float2 exchange(float2 own, int wanted) {
    const emulator::Offer& theirs = emulator::exchange_in_cluster({{own.x, own.y}})[wanted];
    return {theirs.values[0], theirs.values[1]};
  }
};

}  // namespace opsbuild::gpu
