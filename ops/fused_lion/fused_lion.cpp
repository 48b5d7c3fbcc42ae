// opsbuild::fused_lion_step: Lion on a list of parameters, on the CPU or one GPU.
#include "ops/common/lion_options.hpp"
#include "ops/common/optimizer.hpp"

namespace opsbuild {
namespace {

void fused_lion_step(const Tensors& params, const Tensors& grads, const Tensors& exp_avgs, double lr, double beta1,
                     double beta2, double weight_decay, double sign_of_zero, OPSBUILD_EXTRAS_PARAMETERS,
                     const MaybeTensors& steps) {
  step_on_any_device(check_lion_options(beta1, beta2, weight_decay, sign_of_zero),
                     {params, grads, {{"exp_avgs", &exp_avgs}}, or_null(steps), nullptr, lr, OPSBUILD_EXTRAS});
}

}  // namespace

OPSBUILD_OPERATOR(fused_lion_step, CompositeExplicitAutograd,
                  "(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, "
                  "float lr, float beta1, float beta2, float weight_decay, "
                  "float sign_of_zero=0.0, " OPSBUILD_EXTRAS_SCHEMA ", Tensor[]? steps=None) -> ()")

}  // namespace opsbuild
