#pragma once

#include <optional>
#include <span>
#include <vector>

#include "layer/balancer.h"
#include "layer/chunks.h"
#include "routing/balance.h"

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
  std::vector<double> device_scores, document_scores;
};

/// The learned gate. It works through the tokens in chunks whose scores stay in cache,
/// and computes them again in the backward pass rather than keep a [token, expert] matrix.
class Router {
 public:
  /// Collective.
  Router(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
         RouterScratch& scratch);

  /// Fills `asked` of the devices whose tokens are the rows of `x`. Fails if a logit is not finite.
  /// Collective in training.
  void route(Pass pass, kernels::Matrix x, const GateContext& context, std::span<Routed> devices,
             BalanceSums& balance);

  /// From the gradients of the chosen scores, [row, choice], and from the balancer's losses, to the
  /// gradients of `x` and of the weights.
  void backward(kernels::Matrix x, std::span<const std::int32_t> expert,
                std::span<const float> grad_score, kernels::Matrix grad_x);

  [[nodiscard]] WeightSet& weights() { return weights_; }
  /// Null without noisy top-k.
  [[nodiscard]] WeightSet* noise_weights() { return noise_weights_ ? &*noise_weights_ : nullptr; }
  /// By expert; empty for none.
  [[nodiscard]] std::vector<float>& bias() { return bias_; }
  /// Only a layer that learns has one.
  [[nodiscard]] const Balancer& balancer() const { return *balancer_; }
  /// [row, expert], each row scaled to sum to 1, if the context asked for them.
  [[nodiscard]] std::span<const float> scores() const { return scores_; }

 private:
  [[nodiscard]] bool jitters() const { return context_.training && spec_.gate.jitter > 0; }
  [[nodiscard]] bool is_noisy() const { return context_.training && noise_weights_; }
  [[nodiscard]] kernels::RouterBias bias_of(const Chunk& chunk) const;
  kernels::Matrix input_of(const Chunk& chunk, kernels::Matrix x);
  /// Float32 values, in place, to the router's element.
  void round(kernels::Matrix values);
  kernels::Matrix logits_of(const Chunk& chunk, kernels::Matrix input);

  void mask_experts(kernels::Matrix x);
  /// Leaves the choices and each run's sum of scores in the scratch. A run is the rows that share
  /// a leaf and a document.
  void score(const Chunk& chunk, kernels::Matrix x, const kernels::Selection& selection);
  void sum_scores(const Chunk& chunk, kernels::Matrix scores);
  void copy_choices(const Chunk& chunk, std::span<Routed> devices) const;
  void add_to_devices(const Chunk& chunk, std::span<const Routed> devices, BalanceSums& balance);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  RouterScratch& scratch_;
  Chunks chunks_;
  kernels::Selection selection_;
  WeightSet weights_;
  std::optional<WeightSet> noise_weights_;
  std::unique_ptr<Balancer> balancer_;
  std::vector<float> bias_;

  // Of the last pass.
  Pass pass_;
  GateContext context_;
  DeviceId first_device_{};
  kernels::Tensor jitter_, noise_;
  std::vector<float> mask_;  ///< [document, expert]
  std::vector<float> scores_;
};

}  // namespace switchyard
