// Compiles Lion for the GPU.
#include "kernels/optimizer/lion.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/lion_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {

template <typename Work>
void run(const Work& work, Stream stream) {
  gpu::general::schedule(work, stream);
}

template void run(const LionStep&, Stream);

}  // namespace opsbuild
