// The checks on operands, and their messages.
#include "ops/common/operand.hpp"

#include <algorithm>
#include <cfloat>
#include <cstring>

#include "kernels/common/error.hpp"

namespace opsbuild {
namespace {

std::string list_text(const int64_t* values, int64_t count) {
  std::string text = "[";
  for (int64_t i = 0; i < count; ++i) text.append(i == 0 ? "" : ", ").append(std::to_string(values[i]));
  return text.append("]");
}

std::string device_text(Device device) {
  if (device.kind == Device::Kind::kCuda) return std::string("cuda:").append(std::to_string(device.index));
  return device.kind == Device::Kind::kCpu ? "the CPU" : "a device that is neither the CPU nor CUDA";
}

[[noreturn]] void fail_on_strides(const Operand& operand, const char* need) {
  fail("%s has shape %s and strides %s; it must %s", operand.label().c_str(), operand.shape_text().c_str(),
       list_text(operand.strides, operand.axes).c_str(), need);
}

}  // namespace

std::string Operand::label() const {
  return position < 0 ? name : std::string(name).append(list_text(&position, 1));
}

std::string Operand::shape_text() const {
  return list_text(shape, axes);
}

void require_usable_device(const Operand& operand) {
  if (operand.device.kind == Device::Kind::kOther) {
    fail("%s is on %s", operand.label().c_str(), device_text(operand.device).c_str());
  }
#ifndef USE_CUDA
  if (operand.device.kind == Device::Kind::kCuda) {
    fail("%s is on %s, but this op was built without CUDA; `opsbuild report` says why, and how to rebuild it",
         operand.label().c_str(), device_text(operand.device).c_str());
  }
#endif
}

void require_in_storage(const Operand& operand, int64_t available_bytes) {
  if (operand.size == 0) return;
  int64_t last = 0;
  for (int64_t axis = 0; axis < operand.axes; ++axis) last += (operand.shape[axis] - 1) * operand.strides[axis];
  if (operand.data == nullptr || (last + 1) * operand.element_bytes > available_bytes) {
    fail("%s has shape %s, but its storage has been freed or is too small for that", operand.label().c_str(),
         operand.shape_text().c_str());
  }
}

void require_same_device(const Operand& operand, const Operand& model) {
  const Device device = operand.device;
  if (device.kind != model.device.kind || (device.kind == Device::Kind::kCuda && device.index != model.device.index)) {
    fail("%s is on %s, but %s is on %s", operand.label().c_str(), device_text(device).c_str(), model.label().c_str(),
         device_text(model.device).c_str());
  }
}

DType require_floating(const Operand& operand) {
  if (!operand.dtype) {
    fail("%s has dtype %s; it must be Float, Half or BFloat16", operand.label().c_str(), operand.dtype_name);
  }
  return *operand.dtype;
}

void require_float32(const Operand& operand) {
  if (operand.dtype != DType::kFloat32) require_dtype(operand, "Float");
}

void require_dtype(const Operand& operand, const char* name) {
  if (std::strcmp(operand.dtype_name, name) != 0) {
    fail("%s has dtype %s; it must be %s", operand.label().c_str(), operand.dtype_name, name);
  }
}

void require_same_dtype(const Operand& operand, const Operand& model) {
  if (std::strcmp(operand.dtype_name, model.dtype_name) != 0) {
    fail("%s has dtype %s, but %s has %s", operand.label().c_str(), operand.dtype_name, model.label().c_str(),
         model.dtype_name);
  }
}

void require_same_shape(const Operand& operand, const Operand& model) {
  if (!std::equal(operand.shape, operand.shape + operand.axes, model.shape, model.shape + model.axes)) {
    fail("%s has shape %s, but %s has %s", operand.label().c_str(), operand.shape_text().c_str(), model.label().c_str(),
         model.shape_text().c_str());
  }
}

// The layout checks ignore the stride of an axis of length 1, and all strides of an empty tensor, because those do not
// affect where any element lies.
void require_contiguous(const Operand& operand) {
  int64_t expected = 1;
  for (int64_t axis = operand.axes - 1; axis >= 0 && operand.size > 0; --axis) {
    if (operand.shape[axis] > 1 && operand.strides[axis] != expected) fail_on_strides(operand, "be contiguous");
    expected *= operand.shape[axis];
  }
}

void require_dense(const Operand& operand) {
  for (int64_t covered = 1; covered < operand.size;) {
    int64_t axis = 0;
    while (axis < operand.axes && (operand.shape[axis] == 1 || operand.strides[axis] != covered)) ++axis;
    if (axis == operand.axes) fail_on_strides(operand, "fill its memory with no gaps and no repeats");
    covered *= operand.shape[axis];
  }
}

void require_same_layout(const Operand& operand, const Operand& model) {
  require_same_shape(operand, model);
  for (int64_t axis = 0; axis < operand.axes && operand.size > 0; ++axis) {
    if (operand.shape[axis] > 1 && operand.strides[axis] != model.strides[axis]) {
      fail_on_strides(operand, std::string("have the strides of ").append(model.label()).c_str());
    }
  }
}

void require_no_overlap(const std::vector<const Operand*>& operands) {
  const auto begin_of = [](const Operand* operand) { return reinterpret_cast<uintptr_t>(operand->data); };
  const auto end_of = [&](const Operand* operand) { return begin_of(operand) + operand->bytes(); };
  std::vector<const Operand*> by_address = operands;
  std::sort(by_address.begin(), by_address.end(), [&](auto* a, auto* b) { return begin_of(a) < begin_of(b); });

  // Operands are visited in order of address. Of those already visited, `furthest` ends last, and `last_written` is the
  // latest that is written. So a written operand is compared with the first, and one that is only read with the second.
  const Operand* furthest = nullptr;
  const Operand* last_written = nullptr;
  for (const Operand* operand : by_address) {
    if (operand->size == 0) continue;
    const Operand* const rival = operand->access == Access::kWrite ? furthest : last_written;
    if (rival != nullptr && end_of(rival) > begin_of(operand)) {
      fail("%s and %s overlap in memory, and one of them is written", rival->label().c_str(), operand->label().c_str());
    }
    if (furthest == nullptr || end_of(operand) > end_of(furthest)) furthest = operand;
    if (operand->access == Access::kWrite) last_written = operand;
  }
}

float require_finite(const char* name, double value) {
  if (!(value >= -FLT_MAX && value <= FLT_MAX)) fail("%s is %g; it must be finite in fp32", name, value);
  return static_cast<float>(value);
}

float require_not_negative(const char* name, double value) {
  if (value < 0) fail("%s is %g; it must not be negative", name, value);
  return require_finite(name, value);
}

}  // namespace opsbuild
