// The GPU backends for the usual input: every array is aligned to 16 bytes, every range is made of whole vectors, and
// positions fit in 32 bits. The host checks that once, so the kernels test none of it.
//
// They differ in how many vectors a thread has. In `looped` it takes one after another, and may write what it reads. In
// `held2` and `held4` it has at most two or four, asks for all of them at once, and keeps them in registers. There a
// kernel may not write an array that it reads.
#pragma once

#include "kernels/cuda/words.cuh"
#include "kernels/cuda/workers.cuh"

namespace opsbuild::gpu {

namespace looped {
constexpr int kHeld = 0;
#include "kernels/cuda/whole_team.cuh"
}  // namespace looped

namespace held2 {
constexpr int kHeld = 2;
#include "kernels/cuda/whole_team.cuh"
}  // namespace held2

namespace held4 {
constexpr int kHeld = 4;
#include "kernels/cuda/whole_team.cuh"
}  // namespace held4

}  // namespace opsbuild::gpu
