#include "layer/latent.h"

namespace switchyard {

using kernels::Matrix;

LatentProjections::LatentProjections(const ExecutionContext& exec, const LayerSpec& spec,
                                     std::int32_t layer, Workspace& work)
    : work_(work),
      down_(exec, spec, layer, latent_parameters(spec).in),
      up_(exec, spec, layer, latent_parameters(spec).out),
      combined_(work.kept("combined latent")) {}

Matrix LatentProjections::narrow(Matrix x) {
  down_.multiply(x, work_.latent.shape(x.rows, down_.parameter().shape.outputs, x.dtype));
  return work_.latent.view();
}

Matrix LatentProjections::widen_backward(Matrix grad) {
  up_.sum_gradient(combined_.view(), grad, work_.token_bounds);
  up_.multiply_transposed(grad, work_.latent.shape_like(combined_.view()));
  return work_.latent.view();
}

void LatentProjections::narrow_backward(Matrix x, Matrix grad_x) {
  down_.sum_gradient(x, work_.latent.view(), work_.token_bounds);
  down_.multiply_transposed(work_.latent.view(), grad_x);
}

}  // namespace switchyard
