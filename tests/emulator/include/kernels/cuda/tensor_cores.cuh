// Hides the real header of this name, which says how a warp holds the matrices.
#pragma once

#include "kernels/cuda/words.cuh"

namespace opsbuild::gpu {

template <typename T>
constexpr bool kHasTensorCores = sizeof(T) == 2;

template <typename T>
void multiply_add(float (&c)[4], Words<4> a, Words<2> b) {
  const Vec own_a = unpack<T>(a);
  const Vec own_b = unpack<T>({{b.word[0], b.word[1]}});
  emulator::Offer offer{};
  memcpy(offer.values, own_a.lane, 8 * sizeof(float));
  memcpy(offer.values + 8, own_b.lane, 4 * sizeof(float));
  const emulator::Offer* const of_threads = emulator::exchange_in_warp(offer);

  const unsigned thread = threadIdx.x % 32;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = thread / 4 + i / 2 * 8;
    const unsigned column = thread % 4 * 2 + i % 2;
    double sum = c[i];
    for (unsigned k = 0; k < 16; ++k) {
      const double left = of_threads[row % 8 * 4 + k % 8 / 2].values[k / 8 * 4 + row / 8 * 2 + k % 2];
      sum += left * of_threads[column * 4 + k % 8 / 2].values[8 + k / 8 * 2 + k % 2];
    }
    const auto nearest = static_cast<float>(sum);
    c[i] = fabsf(nearest) > fabs(sum) && isfinite(nearest) ? nextafterf(nearest, 0) : nearest;
  }
}

}  // namespace opsbuild::gpu
