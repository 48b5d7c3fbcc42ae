// Compiles Adam for the GPU.
#include "kernels/optimizer/adam.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/adam_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {

template <typename Work>
void run(const Work& work, Stream stream) {
  gpu::general::schedule(work, stream);
}

template void run(const AdamStep&, Stream);

}  // namespace opsbuild
