// Division by a number that is known before a kernel starts, as a multiplication and a shift. A GPU has no instruction
// for integer division, and on many CPUs a 64-bit one takes longer than a short row does.
//
// The method is that of Granlund and Montgomery, "Division by invariant integers using multiplication" (1994).
#pragma once

#include "kernels/common/work.hpp"

namespace opsbuild {

// Dividends may not be negative. For a dividend of 32 bits, the divisor must fit in them too.
class Divisor {
 public:
  Divisor() = default;

  // A `value` of 0, as an empty tensor has, is taken as 1.
  explicit Divisor(int64_t value) : value_(value > 0 ? value : 1) {
    if (value_ == 1) return;
    shift_ = 64 - __builtin_clzll(static_cast<uint64_t>(value_ - 1));
    const auto excess = static_cast<Wide>((uint64_t{1} << shift_) - static_cast<uint64_t>(value_));
    factor_ = static_cast<uint64_t>((excess << 64) / static_cast<uint64_t>(value_)) + 1;
    short_factor_ = static_cast<uint32_t>((factor_ - 1) >> 32) + 1;
  }

  OPSBUILD_ANYWHERE int64_t value() const { return value_; }

  OPSBUILD_ANYWHERE int32_t quotient(int32_t dividend) const {
    const auto number = static_cast<uint32_t>(dividend);
    return static_cast<int32_t>((static_cast<uint32_t>(uint64_t{number} * short_factor_ >> 32) + number) >> shift_);
  }

  OPSBUILD_ANYWHERE int64_t quotient(int64_t dividend) const {
    const auto number = static_cast<uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(number, factor_);
#else
    const auto high = static_cast<uint64_t>(static_cast<Wide>(number) * factor_ >> 64);
#endif
    return static_cast<int64_t>((high + number) >> shift_);
  }

  template <typename Index>
  OPSBUILD_ANYWHERE Index remainder(Index dividend) const {
    return dividend - quotient(dividend) * static_cast<Index>(value_);
  }

 private:
  using Wide = __uint128_t;

  int64_t value_ = 1;
  uint64_t factor_ = 0;
  uint32_t short_factor_ = 0;
  int shift_ = 0;
};

}  // namespace opsbuild
