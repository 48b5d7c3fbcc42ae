// Converts between a Vec and the 32-bit words that hold its eight elements, or its eight codes, in memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "kernels/cuda/lanes.cuh"

namespace opsbuild::gpu {

template <int Count>
struct Words {
  uint32_t word[Count];
};

template <typename T>
using Elements = Words<sizeof(T) * kLanes / sizeof(uint32_t)>;

// The codes of a quantized tensor; common/backend_contract.hpp gives the format.
template <int CodeBits>
using Codes = Words<CodeBits * kLanes / 32>;

OPSBUILD_MATH float decode(float x) {
  return x;
}

OPSBUILD_MATH float decode(Float16 x) {
  return __half2float(__ushort_as_half(x.bits));
}

OPSBUILD_MATH float decode(BFloat16 x) {
  return __uint_as_float(uint32_t{x.bits} << 16);
}

template <typename T>
OPSBUILD_MATH Vec unpack(Elements<T> words) {
  return lanewise([&](int i) {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(words.word[i]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return __uint_as_float(i % 2 == 0 ? words.word[i / 2] << 16 : words.word[i / 2] & 0xffff0000U);
    } else {
      __half2 pair;
      memcpy(static_cast<void*>(&pair), &words.word[i / 2], sizeof pair);
      return __half2float(i % 2 == 0 ? pair.x : pair.y);
    }
  });
}

// Rounds to nearest, ties to even. One instruction converts two values.
template <typename T>
OPSBUILD_MATH Elements<T> pack(Vec x) {
  Elements<T> words;
  unrolled<sizeof words / sizeof(uint32_t)>([&](int i) {
    if constexpr (std::is_same_v<T, float>) {
      words.word[i] = __float_as_uint(x.lane[i]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      const __nv_bfloat162 pair = __floats2bfloat162_rn(x.lane[2 * i], x.lane[2 * i + 1]);
      memcpy(&words.word[i], &pair, sizeof pair);
    } else {
      const __half2 pair = __floats2half2_rn(x.lane[2 * i], x.lane[2 * i + 1]);
      memcpy(&words.word[i], &pair, sizeof pair);
    }
  });
  return words;
}

// Returns the element in lane `lane` of packed words. `lane` must be a constant once loops are unrolled.
template <typename T>
OPSBUILD_MATH T element_of(Elements<T> words, int lane) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(words.word[lane]);
  } else {
    return T{static_cast<uint16_t>(words.word[lane / 2] >> (lane % 2 * 16))};
  }
}

// Returns the larger of `so_far` and the elements' magnitudes, with NaN as the largest of all. Without their signs,
// floats are ordered as their bits are, so nothing has to be unpacked.
template <typename T>
OPSBUILD_MATH float larger_magnitude(float so_far, Elements<T> words) {
  const auto larger = [](uint32_t a, uint32_t b) { return a > b ? a : b; };
  uint32_t bits = 0;
  unrolled<sizeof words / sizeof(uint32_t)>(
      [&](int i) { bits = larger(bits, larger(words.word[i] << 1, sizeof(T) == 2 ? words.word[i] << 17 : 0)); });
  return __uint_as_float(
      larger(__float_as_uint(so_far), __float_as_uint(decode(element_of<T>({{bits >> 1}}, sizeof(T) == 2)))));
}

template <int CodeBits>
OPSBUILD_MATH Vec unpack_codes(Codes<CodeBits> codes) {
  return lanewise([&](int i) {
    const uint32_t at_top = codes.word[i * CodeBits / 32] << (32 - CodeBits - i * CodeBits % 32);
    return static_cast<float>(static_cast<int32_t>(at_top) >> (32 - CodeBits));
  });
}

// Rounds to nearest, ties to even. Every rounded lane must fit in a code. Each code is first raised by kSignBit, so
// that it is not negative and a single shifted addition puts it in its place. The last step undoes that.
template <int CodeBits>
OPSBUILD_MATH Codes<CodeBits> pack_codes(Vec x) {
  constexpr uint32_t kSignBit = 1U << (CodeBits - 1);
  Codes<CodeBits> codes{};
  unrolled<kLanes>([&](int i) {
    const uint32_t raised = __float_as_uint(x.lane[i] + (kRounder + kSignBit)) - __float_as_uint(kRounder);
    codes.word[i * CodeBits / 32] += raised << (i * CodeBits % 32);
  });
  unrolled<CodeBits / 4>([&](int i) { codes.word[i] ^= CodeBits == 8 ? 0x80808080U : 0x88888888U; });
  return codes;
}

// The widest access that moves `Count` words, or a part of them.
template <int Count>
using Access = std::conditional_t<Count == 1, uint32_t, std::conditional_t<Count == 2, uint2, uint4>>;

// The compiler may move a load from read-only memory ahead of any store. Streamed memory may change too, and is read
// once from end to end: it stays out of the L1 cache, and the L2 cache fetches it in long runs.
enum class Memory : uint8_t { kMayChange, kReadOnly, kStreamed };

// read() and write() need an address that is aligned for their accesses.
template <Memory Kind = Memory::kMayChange, int Count>
OPSBUILD_MATH void read(const void* source, Words<Count>& words) {
  const auto* const from = static_cast<const Access<Count>*>(source);
  Access<Count> parts[(Count + 3) / 4];
  unrolled<(Count + 3) / 4>([&](int i) { parts[i] = Kind == Memory::kReadOnly ? __ldg(from + i) : from[i]; });
  memcpy(&words, parts, sizeof words);
}

// __stwb keeps each store whole. nvcc may split a plain assignment into narrow stores, to share them with other code.
template <int Count>
OPSBUILD_MATH void write(void* target, Words<Count> words) {
  Access<Count> parts[(Count + 3) / 4];
  memcpy(parts, &words, sizeof words);
  unrolled<(Count + 3) / 4>([&](int i) { __stwb(static_cast<Access<Count>*>(target) + i, parts[i]); });
}

// Reads only if `wanted`, and otherwise leaves `words` as they are.
//
// These two use predicated instructions. From an `if`, nvcc would make a branch, across which it moves no load. A
// thread would then wait for each vector before it asked for the next.
template <Memory Kind, int Count>
OPSBUILD_MATH void read_if(bool wanted, const void* source, Words<Count>& words) {
#ifdef __CUDACC__
#define OPSBUILD_IF_WANTED(instruction, flag) "{.reg .pred p; setp.ne.b32 p, " flag ", 0; @p " instruction ";}"
  uint32_t* const w = words.word;
  OPSBUILD_UNROLL
  for (int i = 0; i < Count; i += 4) {
#define OPSBUILD_READ(kind)                                                   \
  OPSBUILD_IF_WANTED("ld.global" kind ".v4.b32 {%0, %1, %2, %3}, [%4]", "%5") \
      : "+r"(w[i]),                                                           \
        "+r"(w[i + 1]),                                                       \
        "+r"(w[i + 2]),                                                       \
        "+r"(w[i + 3])                                                        \
      : "l"(static_cast<const uint32_t*>(source) + i), "r"(int{wanted})
    if constexpr (Kind == Memory::kReadOnly) {
      asm(OPSBUILD_READ(".nc"));
#if __CUDA_ARCH__ >= 800
    } else if constexpr (Kind == Memory::kStreamed) {
      asm volatile(OPSBUILD_READ(".L1::no_allocate.L2::256B"));
#endif
    } else {
      asm volatile(OPSBUILD_READ(""));
    }
#undef OPSBUILD_READ
  }
#else
  if (wanted) read(source, words);
#endif
}

template <int Count>
OPSBUILD_MATH void write_if(bool wanted, void* target, Words<Count> words) {
#ifdef __CUDACC__
  const uint32_t* const w = words.word;
  if constexpr (Count == 1) {
    asm volatile(OPSBUILD_IF_WANTED("st.global.b32 [%1], %0", "%2") : : "r"(w[0]), "l"(target), "r"(int{wanted}));
  } else if constexpr (Count == 2) {
    asm volatile(OPSBUILD_IF_WANTED("st.global.v2.b32 [%2], {%0, %1}", "%3")
                 :
                 : "r"(w[0]), "r"(w[1]), "l"(target), "r"(int{wanted}));
  } else {
    static_assert(Count == 4);
    asm volatile(OPSBUILD_IF_WANTED("st.global.v4.b32 [%4], {%0, %1, %2, %3}", "%5")
                 :
                 : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "l"(target), "r"(int{wanted}));
  }
#undef OPSBUILD_IF_WANTED
#else
  if (wanted) write(target, words);
#endif
}

// Memory is written in sectors of 32 bytes, and a store has at most 16. If each thread wrote its own two halves, every
// store would send only half sectors to the L2 cache, which costs a kernel that mostly writes a third of its speed. So
// two neighbouring threads with neighbouring targets trade a half, and each store fills the sector of one of them.
OPSBUILD_MATH void write_if(bool wanted, void* target, Words<8> words) {
  Words<4> halves[2];
  memcpy(halves, &words, sizeof words);
  char* first = static_cast<char*>(target);
  char* second = first + sizeof(uint4);
#ifdef __CUDACC__
  const unsigned present = __activemask();
  const bool is_odd = threadIdx.x % 2 != 0;
  const uintptr_t pair_start = wanted ? reinterpret_cast<uintptr_t>(target) - (is_odd ? sizeof words : 0) : 0;
  const bool is_adjacent = __shfl_xor_sync(present, pair_start, 1) == pair_start;
  const bool is_paired = is_adjacent && (present >> ((threadIdx.x ^ 1) % 32) & 1) != 0;
  unrolled<4>([&](int i) {
    const uint32_t theirs = __shfl_xor_sync(present, is_odd ? halves[0].word[i] : halves[1].word[i], 1);
    if (is_paired && is_odd) halves[0].word[i] = theirs;
    if (is_paired && !is_odd) halves[1].word[i] = theirs;
  });
  first -= is_paired && is_odd ? sizeof(uint4) : 0;
  second += is_paired && !is_odd ? sizeof(uint4) : 0;
#endif
  write_if(wanted, first, halves[0]);
  write_if(wanted, second, halves[1]);
}

// Asks for the 128 bytes around `address` to be brought into the L2 cache. No register waits for them.
OPSBUILD_MATH void prefetch_line([[maybe_unused]] const void* address) {
#ifdef __CUDACC__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

}  // namespace opsbuild::gpu
