#pragma once

#include <optional>

#include "layer/chunks.h"

namespace switchyard {

/// Memory that the routers of all layers share.
struct RouterScratch {
  explicit RouterScratch(kernels::Backend& backend)
      : logits(backend),
        spread(backend),
        rows(backend),
        factors(backend),
        sums(backend),
        rounded(backend) {}

  kernels::Tensor logits, spread, rows, factors, sums, rounded;
  std::vector<std::int64_t> bounds;
  std::vector<kernels::WeightGradient> weight_gradients;
  std::vector<std::int32_t> expert;
  std::vector<float> score, inverse_total, log_total, run_scores, ones;
  std::vector<float> all_logits;  ///< on the host, for a router's parts
  std::vector<double> device_scores, document_scores;
};

/// The learnt part of a router: from tokens to logits, and back. It works through the tokens in
/// chunks whose logits stay in cache, and computes them again in the backward pass rather than keep
/// a [token, expert] matrix.
class Scorer {
 public:
  /// Turns a chunk's logits, in place, into their gradients.
  using Differentiate = std::function<void(const Chunk&, kernels::Matrix logits)>;

  /// Collective.
  Scorer(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
         RouterScratch& scratch);

  /// Begins a pass over the rows of `x`. In training it draws their noise.
  void begin(Pass pass, kernels::Matrix x, bool training);
  template <class Body>
  void for_each_chunk(std::int64_t devices, const Body& body) {
    chunks_.for_each(devices, body);
  }
  /// Float32, until the next call.
  [[nodiscard]] kernels::Matrix logits(const Chunk& chunk, kernels::Matrix x) {
    return logits_of(chunk, input_of(chunk, x));
  }
  /// Float32 values, in place, to the router's element.
  void round(kernels::Matrix values);
  /// Fills `grad_x`, and the gradients of the weights.
  void backward(kernels::Matrix x, const Differentiate& differentiate, kernels::Matrix grad_x);

  [[nodiscard]] WeightSet& weights() { return weights_; }
  /// Null without noisy top-k.
  [[nodiscard]] WeightSet* noise_weights() { return noise_weights_ ? &*noise_weights_ : nullptr; }

 private:
  [[nodiscard]] bool scales_input() const {
    return training_ && (spec_.gate.jitter > 0 || spec_.gate.input_dropout > 0);
  }
  [[nodiscard]] bool is_noisy() const { return training_ && noise_weights_; }
  kernels::Matrix input_of(const Chunk& chunk, kernels::Matrix x);
  kernels::Matrix logits_of(const Chunk& chunk, kernels::Matrix input);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  RouterScratch& scratch_;
  Chunks chunks_;
  WeightSet weights_;
  std::optional<WeightSet> noise_weights_;

  // Of the last pass.
  bool training_ = false;
  kernels::Tensor input_factors_, noise_;
};

}  // namespace switchyard
