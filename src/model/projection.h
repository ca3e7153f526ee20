#pragma once

#include <memory>

#include "layer/norm.h"
#include "model/column_map.h"

namespace switchyard {

/// From a token to attention's heads: x·W or, through a latent, RMSNorm(x·W_down)·W.
class Projection {
 public:
  /// The matrix that leads down to a latent, and the name of the latent's norm.
  struct Bottleneck {
    Parameter down;
    std::string_view norm;
  };

  /// Collective. A `map` lays the result's columns out anew.
  Projection(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
             const Parameter& parameter, const std::optional<Bottleneck>& bottleneck = {},
             std::unique_ptr<ColumnMap> map = nullptr);

  void forward(kernels::Matrix x, kernels::Matrix out);
  /// Fills `grad_x`. `bounds` are the leaves of `x`. Uses up `work.tokens`.
  void backward(kernels::Matrix x, WeightSet::Bounds bounds, kernels::Matrix grad_out,
                kernels::Matrix grad_x, Workspace& work);

  void list_weights(std::vector<WeightSet*>& sets);

 private:
  struct Latent {
    Latent(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
           const Bottleneck& bottleneck);
    WeightSet down;
    Norm norm;
    kernels::Tensor raw, normed, grad;
  };

  kernels::Backend& backend_;
  std::unique_ptr<Latent> latent_;
  WeightSet weights_;
  std::unique_ptr<ColumnMap> map_;
  kernels::Tensor unmapped_{backend_};  ///< the GEMM's output, or its gradient
};

}  // namespace switchyard
