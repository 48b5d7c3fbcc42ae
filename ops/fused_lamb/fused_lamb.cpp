// opsbuild::fused_lamb_step: LAMB on a list of parameters, on the CPU or one GPU. Returns their trust ratios.
#include "kernels/optimizer/lamb.hpp"
#include "ops/common/optimizer.hpp"

namespace opsbuild {
namespace {

float* floats_of(const Tensor& tensor) {
  return static_cast<float*>(torch_api::data_of(tensor, Access::kWrite));
}

Tensor fused_lamb_step(const Tensors& params, const Tensors& grads, const Tensors& exp_avgs, const Tensors& exp_avg_sqs,
                       const Tensors& steps, double lr, double beta1, double beta2, double eps, double weight_decay,
                       double max_coeff, double min_coeff, bool bias_correction, bool eps_inside_sqrt,
                       const MaybeTensor& grad_scale, const MaybeTensor& found_inf) {
  if (!(min_coeff <= max_coeff)) fail("min_coeff is %g; it must not exceed max_coeff, %g", min_coeff, max_coeff);
  const LambOptions options{require_not_negative("lr", lr),
                            check_decay("beta1", beta1, bias_correction),
                            check_decay("beta2", beta2, bias_correction),
                            require_not_negative("eps", eps_inside_sqrt ? eps : 0),
                            require_not_negative("eps", eps_inside_sqrt ? 0 : eps),
                            require_not_negative("weight_decay", weight_decay),
                            static_cast<float>(max_coeff),  // may be infinite, for no bound
                            require_not_negative("min_coeff", min_coeff)};
  Group group = open_group({params,
                            grads,
                            {{"exp_avgs", exp_avgs}, {"exp_avg_sqs", exp_avg_sqs}},
                            &steps,
                            nullptr,
                            grad_scale,
                            found_inf,
                            StateDType::kFloat32});

  Tensor ratios = torch_api::new_floats(group.device, static_cast<int64_t>(params.size()));
  // Freeing this while the GPU still works is safe: torch reuses it only for later work on the same stream.
  const Tensor scratch = torch_api::new_floats(group.device, lamb_scratch_size(group.parameters));
  run_on(group.device, LambStep{std::move(group.parameters), options, floats_of(ratios), floats_of(scratch)});
  return ratios;
}

}  // namespace

OPSBUILD_OPERATOR(fused_lamb_step, CompositeExplicitAutograd,
                  "(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, Tensor(c!)[] exp_avg_sqs, "
                  "Tensor[] steps, float lr, float beta1, float beta2, float eps, float weight_decay, "
                  "float max_coeff, float min_coeff, bool bias_correction, "
                  "bool eps_inside_sqrt=False, " OPSBUILD_SCALING_ARGUMENTS ") -> Tensor")

}  // namespace opsbuild
