// Compiles LAMB for the GPU.
#include "kernels/optimizer/lamb.hpp"

#define OPSBUILD_KERNEL "kernels/optimizer/lamb_kernel.hpp"
#include "kernels/cuda/backend.cuh"

namespace opsbuild {

template <typename Work>
void run(const Work& work, Stream stream) {
  gpu::general::schedule(work, stream);
}

template void run(const LambStep&, Stream);

}  // namespace opsbuild
