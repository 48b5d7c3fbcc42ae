// A tensor argument as plain data, and the checks that operators make on one.
//
// No torch header is needed here, which keeps the checks quick to compile and the same for both torch ABIs. A check
// that fails throws, naming the argument, what it has and what it needs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/common/work.hpp"

namespace opsbuild {

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda, kOther };
  Kind kind;
  int index;
};

enum class Access : uint8_t { kRead, kWrite };

// One tensor argument of an operator, made by describe() in binding.hpp. It points into the tensor's data, shape and
// strides, so the tensor must outlive it.
struct Operand {
  const char* name;
  int64_t position;  // the index in a list argument, or -1 if the argument is a single tensor
  Access access;

  char* data;
  int64_t size;  // in elements
  int64_t element_bytes;
  int64_t axes;
  const int64_t* shape;
  const int64_t* strides;
  Device device;
  std::optional<DType> dtype;  // empty if the kernels have no arithmetic for it
  const char* dtype_name;

  int64_t bytes() const { return size * element_bytes; }
  std::string label() const;       // "grads[3]"
  std::string shape_text() const;  // "[2, 8]"
};

// The operand must be on the CPU, or on a GPU if this build has CUDA code.
void require_usable_device(const Operand& operand);
void require_same_device(const Operand& operand, const Operand& model);

// Every element must lie within `available_bytes` of the first. This can fail because a storage can be resized or freed
// while a tensor still refers to it.
void require_in_storage(const Operand& operand, int64_t available_bytes);

// Returns the dtype, which must be fp32, fp16 or bf16.
DType require_floating(const Operand& operand);
void require_float32(const Operand& operand);
// `name` is torch's C++ name for the dtype, such as "Long".
void require_dtype(const Operand& operand, const char* name);
void require_same_dtype(const Operand& operand, const Operand& model);

void require_same_shape(const Operand& operand, const Operand& model);

void require_contiguous(const Operand& operand);
// The operand must be contiguous in some order of its axes, as a channels-last tensor is.
void require_dense(const Operand& operand);
// The operand must have the shape of `model`, which is dense, and its elements in the same order in memory.
void require_same_layout(const Operand& operand, const Operand& model);

// No operand that is written may share a byte with another. The caller has checked that all are dense and on one
// device.
void require_no_overlap(const std::vector<const Operand*>& operands);

// Returns `value` in fp32, where it must be finite.
float require_finite(const char* name, double value);
float require_not_negative(const char* name, double value);

}  // namespace opsbuild
