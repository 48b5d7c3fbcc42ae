// Decides in C++ whether a call of a bundled operator needs a gradient, so that one which needs none runs no Python.
//
// It is an op of its own because torch's stable ABI is slow to tell whether a tensor needs a gradient, and cannot pass
// a call on to the next dispatch key. The other ops so stay valid when torch changes. opsbuild/tracing.py uses it.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <string>

namespace {

bool needs_gradient(const c10::IValue& argument) {
  if (argument.isList()) {
    const auto items = argument.toListRef();
    return std::any_of(items.begin(), items.end(), needs_gradient);
  }
  if (!argument.isTensor()) return false;
  const at::Tensor& tensor = argument.toTensor();
  return tensor.defined() && ((c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined());
}

void autograd_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (std::any_of(arguments.begin(), arguments.end(), needs_gradient)) {
    const std::string& name = op.schema().name();
    const std::string formula = "opsbuild_formula" + name.substr(name.find(':'));
    return c10::Dispatcher::singleton().findSchemaOrThrow(formula.c_str(), "").redispatchBoxed(keys, stack);
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

// Gives opsbuild::NAME the kernel above. Calls that need a gradient go on to opsbuild_formula::NAME.
void take_over(const std::string& name) {
  using Key = c10::DispatchKey;
  static torch::Library library(torch::Library::IMPL, "opsbuild", {}, __FILE__, __LINE__);
  for (const Key key : {Key::AutogradCPU, Key::AutogradCUDA, Key::AutogradMeta}) {
    library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<&autograd_kernel>()));
  }
}

}  // namespace

TORCH_LIBRARY(opsbuild_direct, library) {
  library.def("take_over(str name) -> ()", take_over);
}
