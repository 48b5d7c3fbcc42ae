// opsbuild::cpu_adagrad_step: Adagrad in host memory, which can write 16-bit copies in the same pass.
#include "kernels/optimizer/adagrad.hpp"
#include "ops/common/optimizer.hpp"

namespace opsbuild {
namespace {

void cpu_adagrad_step(const Tensors& params, const Tensors& grads, const Tensors& sums, const Tensors& steps,
                      const Tensors& copies, double lr, double eps, double weight_decay, double lr_decay,
                      bool decay_in_numerator, OPSBUILD_EXTRAS_PARAMETERS) {
  const AdagradOptions options{require_not_negative("lr_decay", lr_decay), require_not_negative("eps", eps),
                               require_not_negative("weight_decay", weight_decay), decay_in_numerator};
  step_on_host(options, {params, grads, {{"sums", &sums}}, &steps, &copies, lr, OPSBUILD_EXTRAS});
}

}  // namespace

OPSBUILD_OPERATOR(cpu_adagrad_step, CompositeExplicitAutograd,
                  "(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] sums, Tensor[] steps, Tensor(c!)[] copies, "
                  "float lr, float eps, float weight_decay, float lr_decay=0.0, "
                  "bool decay_in_numerator=True, " OPSBUILD_EXTRAS_SCHEMA ") -> ()")

}  // namespace opsbuild
