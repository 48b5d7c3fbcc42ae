// Two features of compute capability 9.0 and later, in a form that also works without them: clusters, whose blocks run
// together and exchange values, and kernels that start before the previous one has ended. tests/emulator replaces this
// file.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace opsbuild::gpu {

// The most blocks that every GPU with clusters allows in one.
constexpr int kMaxClusterBlocks = 8;

// Says whether the current GPU runs `kernel` from code for 9.0 or later. A new GPU may run an older one's PTX, so its
// own capability does not tell. Kernels that have the same parameters must be compiled for the same GPUs.
template <typename... Parameters>
bool has_hopper_code(void (*kernel)(Parameters...)) {
  static thread_local int known_device = -1;
  static thread_local bool answer = false;
  int device = 0;
  require_launched(cudaGetDevice(&device));
  if (device != known_device) {
    cudaFuncAttributes attributes{};
    require_launched(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)));
    answer = attributes.ptxVersion >= 90;
    known_device = device;
  }
  return answer;
}

#if CUDART_VERSION >= 11080
template <typename... Parameters>
void launch_with(cudaLaunchAttribute attribute, void (*kernel)(Parameters...), Grid grid, Stream stream,
                 const Parameters&... arguments) {
  const cudaLaunchConfig_t config{
      grid.checked_blocks(), dim3(grid.threads), 0, static_cast<cudaStream_t>(stream.handle), &attribute, 1};
  require_launched(cudaLaunchKernelEx(&config, kernel, arguments...));
}
#endif

// As launch(), with each `cluster_blocks` neighbouring blocks in one cluster. More than 1 needs has_hopper_code().
template <typename... Parameters>
void launch_clusters(void (*kernel)(Parameters...), Grid grid, [[maybe_unused]] int cluster_blocks, Stream stream,
                     const Parameters&... arguments) {
#if CUDART_VERSION >= 11080
  if (cluster_blocks > 1) {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
    return launch_with(attribute, kernel, grid, stream, arguments...);
  }
#endif
  launch(kernel, grid, stream, arguments...);
}

// As launch(), but the kernel may start while the previous one of the stream still runs. It must call
// wait_for_previous_kernel() before it touches global memory. Some drivers of CUDA 12 cannot capture this in a graph.
template <typename... Parameters>
void launch_early(void (*kernel)(Parameters...), Grid grid, Stream stream, const Parameters&... arguments) {
#if CUDART_VERSION >= 13000
  if (has_hopper_code(kernel)) {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    return launch_with(attribute, kernel, grid, stream, arguments...);
  }
#endif
  launch(kernel, grid, stream, arguments...);
}

// Returns when all earlier work of the stream is done, and lets the next kernel start early in its turn.
OPSBUILD_MATH void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Lets each block of a cluster give two floats to all the others, once. Every thread makes one as the kernel starts.
class ClusterExchange {
 public:
  // A block's shared memory may be written only after the block has started, which it announces here.
  OPSBUILD_MATH explicit ClusterExchange(int blocks) : blocks_(blocks) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12000
    if (blocks_ > 1) asm volatile("barrier.cluster.arrive.relaxed;");
#elif __CUDA_ARCH__ >= 900
    if (blocks_ > 1) asm volatile("barrier.cluster.arrive;");
#endif
  }

  // All threads of the cluster call this, with the same `own` throughout a block. Returns that of block `wanted`.
  OPSBUILD_MATH float2 exchange(float2 own, [[maybe_unused]] int wanted) const {
#if __CUDA_ARCH__ >= 900
    __shared__ float2 of_blocks[kMaxClusterBlocks];
    if (blocks_ > 1) {
      asm volatile("barrier.cluster.wait;" : : : "memory");
      if (static_cast<int>(threadIdx.x) < blocks_) {
        static_cast<float2*>(__cluster_map_shared_rank(of_blocks, threadIdx.x))[__clusterRelativeBlockRank()] = own;
      }
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" : : : "memory");
      return of_blocks[wanted];
    }
#endif
    return own;
  }

 private:
  int blocks_;
};

}  // namespace opsbuild::gpu
