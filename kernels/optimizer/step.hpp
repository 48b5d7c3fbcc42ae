// The arrays that an optimizer step works on, whatever its formula.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

constexpr int kMaxStates = 3;

// The dtypes of a parameter's arrays. Its gradient and its states are each fp32, or as the parameter is.
struct Mix {
  DType value;
  DType grad;
  DType state;
};

// One parameter. The arithmetic is fp32 whatever its dtypes. `size` may be 0 or above 2^31, and an array that is
// written overlaps no other.
struct Parameter {
  void* value;              // [size] mix.value   read and written
  const void* grad;         // [size] mix.grad    read
  void* state[kMaxStates];  // [size] mix.state   read and written; as many as the formula has, and then null
  const float* step;        // [1]    fp32        read; this step's number, from 1; null if nothing needs it
  void* copy;               // [size] copy_dtype  written with the new value; null, or 16-bit for fp32 on the CPU
  int64_t size;
  uint32_t noise_start;  // for stochastic rounding: element i takes its noise from this number plus i
  Mix mix;
  DType copy_dtype;

  // The forms are the usual mixes, with at most two states; common/work.hpp says what a form is.
  static constexpr int kForms = 5;

  static OPSBUILD_ANYWHERE constexpr Mix mix_of(int form) {
    constexpr DType kFp32 = DType::kFloat32, kFp16 = DType::kFloat16, kBf16 = DType::kBFloat16;
    constexpr Mix kMixes[kForms] = {{kFp32, kFp32, kFp32},
                                    {kBf16, kBf16, kFp32},
                                    {kFp16, kFp16, kFp32},
                                    {kBf16, kFp32, kFp32},
                                    {kBf16, kBf16, kBf16}};
    return kMixes[form];
  }

  int form() const {
    const auto has = [&](Mix other) {
      return mix.value == other.value && mix.grad == other.grad && mix.state == other.state;
    };
    int found = state[2] == nullptr ? 0 : kForms;
    while (found < kForms && !has(mix_of(found))) ++found;
    return found;
  }

  OPSBUILD_ANYWHERE void assume(int form) {
    mix = mix_of(form);
    state[2] = nullptr;
#ifndef __CUDA_ARCH__
    if (mix.value == DType::kFloat32) return;
#endif
    copy = nullptr;
  }

  bool is_aligned() const {
    return all_aligned(value, grad, state[0], state[1]);
  }
};

// What a step takes beside its formula's options. Kernels read the three pointers themselves, so the host never waits
// for their numbers, and a step that is replayed from a CUDA graph sees new ones.
struct Controls {
  const float* grad_scale;    // [1] or null  gradients are divided by this as they are read
  const float* found_inf;     // [1] or null  unless this is 0, the step writes nothing
  const float* lr_on_device;  // [1] or null  replaces `lr`
  float lr;
  bool maximize;               // gradients are negated as they are read
  bool rounds_stochastically;  // applies to the values of bf16 parameters, each of which then needs a `step`
};

// The parameters that one call updates, which are all on one device.
struct Parameters {
  std::vector<Parameter> list;
  Controls controls;
};

// What all parameters of a step have in common.
template <typename Options>
struct Settings {
  Options options;
  Controls controls;
};

// One step, in place, of a formula that treats each element alone. `Options` selects the formula.
template <typename Options>
struct ElementwiseStep {
  Parameters parameters;
  Options options;
};

// The rate of a moving average. Each field is computed in double precision and then rounded to fp32, because computing
// 1 - 0.999f in fp32 is already wrong in the fifth digit.
struct Decay {
  float beta;
  float one_minus_beta;
  float log_beta;  // -infinity turns bias correction off, since 1 - beta^step is then 1
};

enum class BiasCorrection : uint8_t { kOff, kOn };

inline Decay decay_of(double beta, BiasCorrection correction) {
  return {static_cast<float>(beta), static_cast<float>(1 - beta),
          correction == BiasCorrection::kOn ? static_cast<float>(std::log(beta)) : -HUGE_VALF};
}

}  // namespace opsbuild
