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

// Borrows from its tensor, which must outlive it.
struct Operand {
  const char* name;
  int64_t position;  // in a list argument; -1 for a lone tensor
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

// On the CPU, or on a GPU if this build has CUDA code.
void require_usable_device(const Operand& operand);
void require_same_device(const Operand& operand, const Operand& model);

// Every element lies within `available_bytes` of the first. A storage can be resized under its tensor.
void require_in_storage(const Operand& operand, int64_t available_bytes);

// Returns the dtype, which must be fp32, fp16 or bf16.
DType require_floating(const Operand& operand);
void require_float32(const Operand& operand);
// `name` is torch's, such as "Long".
void require_dtype(const Operand& operand, const char* name);
void require_same_dtype(const Operand& operand, const Operand& model);

void require_same_shape(const Operand& operand, const Operand& model);

void require_contiguous(const Operand& operand);
// Contiguous in some order of the axes, as channels-last is.
void require_dense(const Operand& operand);
// The shape of a dense `model`, with the elements in the same order in memory.
void require_same_layout(const Operand& operand, const Operand& model);

// No operand that is written shares a byte with another. All are dense and on one device.
void require_no_overlap(const std::vector<const Operand*>& operands);

// Returns `value` in fp32, where it must be finite.
float require_finite(const char* name, double value);
float require_not_negative(const char* name, double value);

}  // namespace opsbuild
