#pragma once

#include <memory>

#include "layer/norm.h"
#include "model/bias.h"
#include "model/column_map.h"

namespace switchyard {

/// The weights of a `Projection`. A part without a name is left out.
struct ProjectionParts {
  Parameter matrix;
  Parameter down = {};  ///< leads to a latent, whose norm is `latent_norm`
  std::string_view latent_norm = {};
  std::string_view bias = {};
  std::string_view norm = {};  ///< of each `norm_width` columns of the result, with one weight
  std::int32_t norm_width = 0;
  float norm_epsilon = 0;
};

/// From a token to attention's heads: x·W or, through a latent, RMSNorm(x·W_down)·W. A bias and a
/// norm may follow.
class Projection {
 public:
  /// Collective. A `map` lays the result's columns out anew.
  Projection(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
             const ProjectionParts& parts, Workspace& work,
             std::unique_ptr<ColumnMap> map = nullptr);

  void forward(kernels::Matrix x, kernels::Matrix out);
  /// Fills `grad_x`. `bounds` are the leaves of `x`. Uses up `work.tokens`.
  void backward(kernels::Matrix x, WeightSet::Bounds bounds, kernels::Matrix grad_out,
                kernels::Matrix grad_x);

  void list_weights(std::vector<WeightSet*>& sets);

 private:
  struct Latent {
    Latent(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
           const ProjectionParts& parts, KeptTensors& kept);
    WeightSet down;
    Norm norm;
    kernels::Tensor &raw, &normed, &grad;
  };
  struct HeadNorm {
    HeadNorm(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
             const ProjectionParts& parts, KeptTensors& kept);

    Norm norm;
    std::int64_t heads;
    ColumnMap to_heads;  ///< from the weight to each head's columns
    kernels::Tensor &raw, &grad;
  };

  /// Returns the gradient of the norm's input.
  kernels::Matrix backward_norm(kernels::Matrix grad_out);

  kernels::Backend& backend_;
  Workspace& work_;
  std::unique_ptr<Latent> latent_;
  WeightSet weights_;
  std::unique_ptr<Bias> bias_;
  std::unique_ptr<HeadNorm> norm_;
  std::unique_ptr<ColumnMap> map_;
  kernels::Tensor& unmapped_;  ///< the result before the map, or its gradient
};

}  // namespace switchyard
