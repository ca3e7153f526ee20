#pragma once

#include <span>
#include <vector>

#include "layer/balancer.h"
#include "layer/scorer.h"
#include "routing/balance.h"

namespace switchyard {

/// A layer's own gate: its scorer, the parts that select and pay, and the auxiliary loss.
class Router {
 public:
  /// Collective.
  Router(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
         RouterScratch& scratch);

  /// Fills `asked` of the devices whose tokens are the rows of `x`. Fails if a logit is not finite.
  /// Once all of a rank's devices are routed, settle the `parts`.
  void route(Pass pass, kernels::Matrix x, const GateContext& context, const Placement& placement,
             std::span<Routed> devices);
  /// Adds up the same devices' loads, before any other router routes. Collective in training.
  void count_loads(std::span<const Routed> devices, BalanceSums& balance);

  /// From the gradients of the chosen scores, [row, choice], and from the losses, to the gradients
  /// of `x` and of the weights. A negative expert is passed over.
  void backward(kernels::Matrix x, std::span<const std::int32_t> expert,
                std::span<const float> grad_score, kernels::Matrix grad_x);
  /// Moves the bias, and the state of the parts.
  void end_step();

  /// Whether its context must have documents even outside a model.
  [[nodiscard]] bool reads_documents() const {
    return !parts_.empty() || spec_.gate.pool.size != 0;
  }
  [[nodiscard]] Scorer& scorer() { return scorer_; }
  [[nodiscard]] RouterParts& parts() { return parts_; }
  /// Only a layer that learns has one.
  [[nodiscard]] const Balancer& balancer() const { return *balancer_; }
  /// [row, expert], each row scaled to sum to 1, if the context asked for them.
  [[nodiscard]] std::span<const float> scores() const { return scores_; }

 private:
  [[nodiscard]] kernels::RouterBias bias_of(const Chunk& chunk) const;
  void mask_experts(kernels::Matrix x);
  /// Leaves the choices and each run's sum of scores in the scratch. A run is the rows that share
  /// a leaf and a document.
  void score(const Chunk& chunk, kernels::Matrix logits, const kernels::Selection& selection);
  void sum_scores(const Chunk& chunk, kernels::Matrix scores);
  void add_to_devices(const Chunk& chunk);
  void copy_choices(const Chunk& chunk, std::span<Routed> devices) const;
  void keep_logits(const Chunk& chunk, kernels::Matrix logits);
  void choose_by_parts(const Placement& placement, std::span<Routed> devices);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  std::int32_t outputs_;
  RouterScratch& scratch_;
  Scorer scorer_;
  RouterParts parts_;
  std::unique_ptr<Balancer> balancer_;

  // Of the last pass.
  Pass pass_;
  GateContext context_;
  std::vector<DeviceId> devices_;  ///< by their numbers in the cluster
  std::vector<float> mask_;        ///< [document, expert]
  std::vector<float> scores_;
};

}  // namespace switchyard
