#include "model/dropout.h"

#include "layer/noise.h"

namespace switchyard {

using kernels::Matrix;

Dropout::Dropout(const ExecutionContext& exec, const LayerSpec& spec, std::int64_t place)
    : exec_(exec), spec_(spec), place_(place), factors_(exec.backend) {}

Matrix Dropout::draw(Pass pass, bool training, std::int64_t columns) {
  const double rate = training && spec_.learning ? spec_.learning->dropout : 0;
  if (rate == 0 && factors().rows == 0) return factors();
  const std::int64_t rows = rate > 0 ? std::int64_t{exec_.devices().count} * spec_.tokens : 0;
  factors_.shape(rows, columns, kernels::Dtype::fp32);
  if (rate > 0) draw_token_dropout(exec_, spec_, pass, place_, rate, factors());
  return factors();
}

void Dropout::apply(Matrix rows) {
  if (factors().rows > 0) exec_.backend.multiply_elements(rows, factors(), rows);
}

Matrix Dropout::scaled(Matrix rows, float factor, kernels::Tensor& out) {
  exec_.backend.scale_rows(rows, std::vector(rows.rows, factor), out.shape_like(factors()));
  return out.view();
}

void Dropout::apply_to_branch(Matrix x, Matrix out, Scratch& scratch) {
  if (factors().rows == 0) return;
  const Matrix added = scaled(x, -1, scratch[0]);
  exec_.backend.add(added, out, added);
  apply(added);
  exec_.backend.add(x, added, out);
}

}  // namespace switchyard
