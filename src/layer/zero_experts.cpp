#include "layer/zero_experts.h"

namespace switchyard {
namespace {

/// Calls visit(row, choice) for each choice of a zero-computation expert, both among the rank's.
template <class Visit>
void for_each_identity(const Saved& saved, const Visit& visit) {
  for (std::int64_t d = 0; d < std::ssize(saved.devices); ++d) {
    const Assignments& kept = saved.devices[d].kept;
    for (std::int64_t i = 0; i < kept.size(); ++i) {
      if (kept.state[i] == State::identity)
        visit(d * kept.tokens + i / kept.width, saved.first_choice[d] + i);
    }
  }
}

void add_weighted(kernels::Backend& backend, const Saved& saved, Workspace& work,
                  kernels::Matrix rows, kernels::Matrix sum) {
  std::vector<float> weights(rows.rows);
  for_each_identity(saved,
                    [&](std::int64_t row, std::int64_t i) { weights[row] += saved.weight[i]; });
  backend.scale_rows(rows, weights, work.tokens.shape_like(rows));
  backend.add(sum, work.tokens.view(), sum);
}

}  // namespace

void add_zero_experts(kernels::Backend& backend, const Saved& saved, Workspace& work,
                      kernels::Matrix out) {
  add_weighted(backend, saved, work, saved.normed.view(), out);
}

void zero_experts_backward(kernels::Backend& backend, const Saved& saved, Workspace& work,
                           kernels::Matrix grad, kernels::Matrix grad_normed) {
  add_weighted(backend, saved, work, grad, grad_normed);
  std::vector<float> along(grad.rows);
  backend.dot_rows(grad, saved.normed.view(), along);
  for_each_identity(saved,
                    [&](std::int64_t row, std::int64_t i) { work.grad_weight[i] = along[row]; });
}

}  // namespace switchyard
