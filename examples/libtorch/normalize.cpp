// Calls an opsbuild operator from C++, with no Python in the process. CMakeLists.txt says how to build it.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>

#include <cstdio>

int main() {
  // The op's library registered its operators when the program started. The C++ type follows the signature,
  // rms_norm(Tensor x, Tensor weight, float eps) -> Tensor.
  const auto rms_norm = c10::Dispatcher::singleton()
                            .findSchemaOrThrow("opsbuild::rms_norm", "")
                            .typed<at::Tensor(const at::Tensor&, const at::Tensor&, double)>();

  const c10::InferenceMode inference;
  const at::Tensor y = rms_norm.call(at::arange(4, at::kFloat), at::ones({4}), 1e-6);
  for (int i = 0; i < 4; ++i) std::printf("%.6f\n", y[i].item<float>());
}
