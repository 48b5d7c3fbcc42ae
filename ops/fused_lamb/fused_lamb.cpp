// opsbuild::fused_lamb_step: LAMB on a list of parameters, on the CPU or one GPU. Returns their trust ratios.
#include "kernels/optimizer/lamb.hpp"
#include "ops/common/optimizer.hpp"

namespace opsbuild {
namespace {

float* floats_of(const Tensor& tensor) {
  return static_cast<float*>(torch_api::data_of(tensor, Access::kWrite));
}

float* check_squares(const Tensor& squares, const Tensors& params) {
  const Operand operand = describe(squares, "squares");
  require_float32(operand);
  require_contiguous(operand);
  if (!params.empty()) require_same_device(operand, describe(params.front(), "params", Access::kRead, 0));
  if (operand.size != 2 * static_cast<int64_t>(params.size())) {
    fail("squares has shape %s; it must hold two numbers for each of the %zu params", operand.shape_text().c_str(),
         params.size());
  }
  return reinterpret_cast<float*>(operand.data);
}

Tensor fused_lamb_step(const Tensors& params, const Tensors& grads, const Tensors& exp_avgs, const Tensors& exp_avg_sqs,
                       const Tensors& steps, double lr, double beta1, double beta2, double eps, double weight_decay,
                       double max_coeff, double min_coeff, bool bias_correction, bool eps_inside_sqrt,
                       OPSBUILD_EXTRAS_PARAMETERS, bool first_half, const MaybeTensor& squares) {
  if (!(min_coeff <= max_coeff)) fail("min_coeff is %g; it must not exceed max_coeff, %g", min_coeff, max_coeff);
  if (first_half && squares) fail("first_half is true and squares is given; squares is for the second half");
  LambStep step{};
  step.options = {check_decay("beta1", beta1, bias_correction),
                  check_decay("beta2", beta2, bias_correction),
                  require_not_negative("eps", eps_inside_sqrt ? eps : 0),
                  require_not_negative("eps", eps_inside_sqrt ? 0 : eps),
                  require_not_negative("weight_decay", weight_decay),
                  static_cast<float>(max_coeff),  // may be infinite, for no bound
                  require_not_negative("min_coeff", min_coeff)};
  step.part = first_half ? LambPart::kFirstHalf : squares ? LambPart::kSecondHalf : LambPart::kWhole;
  if (squares) step.squares = check_squares(*squares, params);
  Group group = open_group({params,
                            grads,
                            {{"exp_avgs", &exp_avgs}, {"exp_avg_sqs", &exp_avg_sqs}},
                            &steps,
                            nullptr,
                            lr,
                            OPSBUILD_EXTRAS,
                            StateDType::kFloat32});
  step.parameters = std::move(group.parameters);

  const auto count = static_cast<int64_t>(step.parameters.list.size());
  Tensor result = torch_api::new_floats(group.device, first_half ? 2 * count : count);
  (first_half ? step.squares : step.ratios) = floats_of(result);
  // Freeing this while the GPU still works is safe: torch reuses it only for later work on the same stream.
  const Tensor scratch = torch_api::new_floats(group.device, lamb_scratch_size(step.parameters));
  step.scratch = floats_of(scratch);
  run_on(group.device, step);
  return result;
}

}  // namespace

OPSBUILD_OPERATOR(fused_lamb_step, CompositeExplicitAutograd,
                  "(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, Tensor(c!)[] exp_avg_sqs, "
                  "Tensor[] steps, float lr, float beta1, float beta2, float eps, float weight_decay, "
                  "float max_coeff, float min_coeff, bool bias_correction, "
                  "bool eps_inside_sqrt=False, " OPSBUILD_EXTRAS_SCHEMA
                  ", bool first_half=False, Tensor? squares=None) -> Tensor")

}  // namespace opsbuild
