// The GPU backends. Compiles the kernel file named by OPSBUILD_KERNEL as CUDA code, once for any input (general.cuh)
// and three times for whole vectors (whole.cuh). A backend adds code to the library only for what is launched with its
// Team.
//
// The file that includes this one defines run(work, Stream), which in the simplest case calls general::schedule().
#pragma once

#include <type_traits>
#include <vector>

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/rows.cuh"

namespace opsbuild::gpu::general {
namespace backend = general;
#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu::general

namespace opsbuild::gpu::looped {
namespace backend = looped;
#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu::looped

namespace opsbuild::gpu::held2 {
namespace backend = held2;
#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu::held2

namespace opsbuild::gpu::held4 {
namespace backend = held4;
#include "kernels/common/backend_contract.hpp"
#include OPSBUILD_KERNEL
}  // namespace opsbuild::gpu::held4
