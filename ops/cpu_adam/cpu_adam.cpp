// opsbuild::cpu_adam_step: Adam or AdamW in host memory, which can write 16-bit copies in the same pass.
#include "ops/common/adam_options.hpp"
#include "ops/common/optimizer.hpp"

namespace opsbuild {
namespace {

void cpu_adam_step(const Tensors& params, const Tensors& grads, const Tensors& exp_avgs, const Tensors& exp_avg_sqs,
                   const Tensors& steps, const Tensors& copies, double lr, double beta1, double beta2, double eps,
                   double weight_decay, bool adamw_mode, bool bias_correction, OPSBUILD_EXTRAS_PARAMETERS,
                   const MaybeTensors& max_exp_avg_sqs) {
  step_on_host(check_adam_options(beta1, beta2, eps, weight_decay, adamw_mode, bias_correction),
               {params,
                grads,
                {{"exp_avgs", &exp_avgs}, {"exp_avg_sqs", &exp_avg_sqs}, {"max_exp_avg_sqs", or_null(max_exp_avg_sqs)}},
                &steps,
                &copies,
                lr,
                OPSBUILD_EXTRAS});
}

}  // namespace

OPSBUILD_OPERATOR(cpu_adam_step, CompositeExplicitAutograd,
                  "(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, Tensor(c!)[] exp_avg_sqs, "
                  "Tensor[] steps, Tensor(d!)[] copies, float lr, float beta1, float beta2, float eps, "
                  "float weight_decay, bool adamw_mode, bool bias_correction, " OPSBUILD_EXTRAS_SCHEMA
                  ", Tensor(e!)[]? max_exp_avg_sqs=None) -> ()")

}  // namespace opsbuild
