// The buffer behind a Memo on the CPU, in which one thread keeps the fp32 values of a row.
#pragma once

#include <cstdint>

namespace opsbuild {

// Holds `floats` uninitialised values, and never fewer than kOnStack. Only a larger buffer is allocated on the heap.
// The buffer is aligned to a cache line and padded to whole lines, so the last vector of a row can be stored whole.
class Scratch {
 public:
  static constexpr int64_t kOnStack = 8192;

  explicit Scratch(int64_t floats) : heap_(floats > kOnStack ? new Line[floats / kInLine + 1] : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { delete[] heap_; }

  float* data() { return reinterpret_cast<float*>(heap_ != nullptr ? heap_ : stack_); }

 private:
  static constexpr int64_t kInLine = 16;
  struct alignas(64) Line {
    float values[kInLine];
  };

  Line stack_[kOnStack / kInLine];
  Line* heap_;
};

}  // namespace opsbuild
