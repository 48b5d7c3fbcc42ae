// The GPU backend for any input: rows of any length, at any alignment, with 64-bit positions. It tests each vector for
// being whole and aligned. common/backend_contract.hpp says how kernels use these names.
#pragma once

#include "kernels/cuda/words.cuh"
#include "kernels/cuda/workers.cuh"

namespace opsbuild::gpu::general {

using namespace gpu;

using Index = int64_t;
using Lanes = LanesOf<Index>;

constexpr int kBlockThreads = 256;

// Says whether a vector can be moved in wide accesses. The short last vector of a row, or one at an unaligned address,
// is moved one element at a time instead.
OPSBUILD_MATH bool is_whole_and_aligned(const void* address, Lanes at, unsigned access_bytes = sizeof(uint4)) {
  return at.count == kLanes && reinterpret_cast<uintptr_t>(address) % access_bytes == 0;
}

template <typename T>
OPSBUILD_MATH Vec load(const T* array, Lanes at) {
  const T* const source = array + at.index;
  if (!is_whole_and_aligned(source, at))
    return lanewise([&](int i) { return i < at.count ? decode(source[i]) : 0.0F; });
  Elements<T> words;
  read(source, words);
  return unpack<T>(words);
}

template <typename T>
OPSBUILD_MATH Vec load_cached(const T* array, Lanes at) {
  return load(array, at);
}

template <typename T>
OPSBUILD_MATH Vec plus(Vec x, const T* addend, Lanes at) {
  return addend == nullptr ? x : x + load(addend, at);
}

template <typename T>
OPSBUILD_MATH void store(T* array, Lanes at, Vec x) {
  T* const target = array + at.index;
  const Elements<T> words = pack<T>(x);
  if (is_whole_and_aligned(target, at)) return write(target, words);
  each_below<kLanes>(at.count, [&](int i) { target[i] = element_of<T>(words, i); });
}

template <int CodeBits>
OPSBUILD_MATH Vec load_codes(const uint8_t* bytes, Lanes at) {
  const uint8_t* const source = bytes + at.index / (8 / CodeBits);
  Codes<CodeBits> codes{};
  if (is_whole_and_aligned(source, at, sizeof codes)) {
    read(source, codes);
  } else {
    each_below<sizeof codes>(at.count * CodeBits / 8,
                             [&](int i) { codes.word[i / 4] |= uint32_t{source[i]} << (i % 4 * 8); });
  }
  return unpack_codes<CodeBits>(codes);
}

template <int CodeBits>
OPSBUILD_MATH void store_codes(uint8_t* bytes, Lanes at, Vec x) {
  uint8_t* const target = bytes + at.index / (8 / CodeBits);
  const Codes<CodeBits> codes = pack_codes<CodeBits>(x);
  if (is_whole_and_aligned(target, at, sizeof codes)) return write(target, codes);
  each_below<sizeof codes>(at.count * CodeBits / 8,
                           [&](int i) { target[i] = static_cast<uint8_t>(codes.word[i / 4] >> (i % 4 * 8)); });
}

// One thread's running sum. A team has so many lanes that each gets few terms, so one accumulator is accurate enough.
struct Sum {
  Vec lanes{};

  OPSBUILD_MATH void add(Vec x, Lanes at) { lanes = lanes + (at.count == kLanes ? x : keep(x, 0, at.count, 0)); }
  OPSBUILD_MATH float total() const { return sum_of_lanes(lanes); }
};

// The largest magnitude that one thread has seen.
template <typename T>
struct Magnitude {
  const T* array;
  float largest = 0;

  OPSBUILD_MATH void add(Lanes at) { largest = larger_magnitude<float>(largest, pack<float>(values(at))); }
  OPSBUILD_MATH Vec values(Lanes at) const { return load(array, at); }
};

// The threads that share the positions [begin, end). The kernels in launch.cuh make one in every thread.
struct Team : Workers {
  static constexpr int kVectorsEach = 1;  // that a Memo keeps

  Index begin;
  Index end;

  // Calls body(Lanes) on each vector's worth of positions; neighbouring threads get neighbouring vectors.
  template <typename Body>
  OPSBUILD_MATH void each(Body body) const {
    OPSBUILD_DO_NOT_UNROLL
    for (Index index = begin + Index{kLanes} * rank; index < end; index += Index{kLanes} * size) {
      body(Lanes{index, end - index < kLanes ? static_cast<int>(end - index) : kLanes});
    }
  }

  template <typename Body>
  OPSBUILD_MATH void each_briefly(Body body) const {
    each(body);
  }

  template <typename Start, typename Finish>
  OPSBUILD_MATH void each_staged(Start start, Finish finish) const {
    each([&](Lanes at) { finish(at, start(at)); });
  }

  // Return the same threads on the positions [first, limit), or on [0, limit). An idle team stays idle.
  OPSBUILD_MATH Team within(Index first, Index limit) const {
    return {{size, rank}, first, begin < end ? limit : first};
  }
  OPSBUILD_MATH Team over(Index limit) const { return within(0, limit); }
};

constexpr int64_t kMemoCapacity = int64_t{kLanes} * kBlockThreads;
constexpr bool kRowInRegisters = false;

// Keeps a row's fp32 values between passes. Each thread keeps only the first vector that Team::each() gives it, in
// registers, and put() ignores all others. That covers a whole row of up to kMemoCapacity positions. For the rest of a
// longer row, get() calls `recompute`, whose inputs are by then likely to be in the cache. Construct the Memo from the
// team whose each() supplies the positions, and call put() before get().
class Memo {
 public:
  OPSBUILD_MATH explicit Memo(Team team) : index_(team.begin + Index{kLanes} * team.rank) {}

  OPSBUILD_MATH Vec put(Lanes at, Vec x) {
    if (at.index == index_) value_ = x;
    return x;
  }

  // This form is only for rows of at most kMemoCapacity positions, in which each thread has at most one vector.
  OPSBUILD_MATH Vec get(Lanes /*at*/) const { return value_; }

  template <typename Again>
  OPSBUILD_MATH Vec get(Lanes at, const Again& recompute) const {
    if (at.index == index_) return value_;
    return recompute(at);
  }

 private:
  Index index_;
  Vec value_{};
};

}  // namespace opsbuild::gpu::general
