// opsbuild::flatten and unflatten, which move between a list of tensors and one flat buffer; and opsbuild::cpu_isa.
#include <cinttypes>

#include "kernels/copy/copy.hpp"
#include "kernels/cpu/isa.hpp"
#include "ops/common/gradients.hpp"

namespace opsbuild {
namespace {

Tensor flatten(const Tensors& tensors) {
  if (tensors.empty()) return torch_api::new_floats(kCpu, 0);
  const Operand first = describe(tensors.front(), "tensors", Access::kRead, 0);

  Tensors packed;  // keeps the contiguous copies of strided tensors alive
  Copy copy;
  int64_t size = 0;
  for (const Tensor& tensor : tensors) {
    const auto position = static_cast<int64_t>(copy.ranges.size());
    Operand source = describe(tensor, "tensors", Access::kRead, position);
    require_same_device(source, first);
    require_same_dtype(source, first);
    if (!tensor.is_contiguous()) {
      packed.push_back(torch_api::contiguous(tensor));
      source = describe(packed.back(), "tensors", Access::kRead, position);
    }
    copy.ranges.push_back({source.data, nullptr, source.bytes()});
    size += source.size;
  }

  Tensor flat = torch_api::new_empty(tensors.front(), {size});
  auto* target = static_cast<char*>(torch_api::data_of(flat, Access::kWrite));
  for (ByteRange& range : copy.ranges) {
    range.target = target;
    target += range.size;
  }
  run_on(first.device, copy);
  return flat;
}

// This calls torch's own view operators and is registered as CompositeImplicitAutograd, so autograd sees the views. The
// results therefore share gradients and a version counter with `flat`.
Tensors unflatten(const Tensor& flat, const Tensors& tensors) {
  if (!flat.defined() || !torch_api::is_strided(flat) || flat.dim() != 1)
    fail("flat must be a dense tensor with one axis");
  int64_t needed = 0;
  for (const Tensor& tensor : tensors) needed += tensor.numel();
  if (needed > flat.numel()) fail("flat has %" PRId64 " elements, but tensors have %" PRId64, flat.numel(), needed);

  Tensors views;
  views.reserve(tensors.size());
  int64_t start = 0;
  for (const Tensor& tensor : tensors) {
    views.push_back(torch_api::view_of_slice(flat, start, tensor));
    start += tensor.numel();
  }
  return views;
}

std::string cpu_isa() {
  return name_of(active_isa());
}

}  // namespace

OPSBUILD_FORWARD_OPERATOR(flatten, "(Tensor[] tensors) -> Tensor")
OPSBUILD_OPERATOR(unflatten, CompositeImplicitAutograd, "(Tensor(a -> *) flat, Tensor[] tensors) -> Tensor(a)[]")
OPSBUILD_OPERATOR(cpu_isa, CompositeExplicitAutograd, "() -> str")

}  // namespace opsbuild
