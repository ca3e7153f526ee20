#pragma once

#include <string_view>
#include <vector>

#include "core/random.h"
#include "layer/spec.h"

namespace switchyard {

/// One kind of weight matrix. Its first values are a function of the seed, the layer and the
/// expert, so every copy is the same and no rank needs another's.
struct Parameter {
  enum class Use : std::uint8_t {
    gemm,
    lookup,       ///< an embedding
    tied,         ///< an embedding whose transpose is the output projection
    norm_weight,  ///< of a norm; starts at 1
  };

  std::string_view name;  ///< in a checkpoint
  Purpose purpose;
  kernels::WeightShape shape;
  float deviation = 1;  ///< before any truncation
  Use use = Use::gemm;
  std::int32_t matrices = 1;  ///< in a layer, over all ranks
  InitDistribution distribution = InitDistribution::uniform;

  [[nodiscard]] bool packed() const { return use == Use::gemm || use == Use::tied; }
  /// [inputs, outputs], rounded as they are stored.
  void draw(std::uint64_t seed, std::int32_t layer, ExpertId expert, std::vector<float>& out) const;
};

/// The two matrices of a feed-forward network.
struct FeedForwardParameters {
  Parameter in;
  Parameter out;
};

/// A matrix in the layers' element, with variance init_scale / inputs.
[[nodiscard]] Parameter matrix_parameter(const LayerSpec& spec, std::string_view name,
                                         Purpose purpose, std::int64_t inputs,
                                         std::int64_t outputs);
[[nodiscard]] Parameter norm_parameter(const LayerSpec& spec, std::string_view name);
[[nodiscard]] Parameter router_parameter(const LayerSpec& spec);
/// The spread of noisy top-k starts at softplus(0).
[[nodiscard]] Parameter noise_parameter(const LayerSpec& spec);
[[nodiscard]] FeedForwardParameters expert_parameters(const LayerSpec& spec);
/// Down to the routed experts' width, and up again.
[[nodiscard]] FeedForwardParameters latent_parameters(const LayerSpec& spec);
/// Shared experts add up, so n of them are one network n times as wide.
[[nodiscard]] FeedForwardParameters shared_parameters(const LayerSpec& spec);

}  // namespace switchyard
