#pragma once

#include "checkpoint/saved_model.h"

namespace switchyard {

/// A saved model that drops nothing and learns nothing. A token's result
/// depends on its own run of text alone.
class LoadedModel {
 public:
  /// How it is run. By default as it was trained, on batches of a few thousand tokens.
  struct Use {
    std::span<const std::string> domains = {};  ///< the names of its batches' domains
    std::optional<GateRule> gate = {};
    std::int32_t sequence_length = 0;
    std::int32_t tokens_per_device = 0;
    std::int32_t devices = 0;   ///< of each rank
    bool only_outline = false;  ///< it lists its matrices, training's included, but holds none
    std::optional<SpanRule> spans = {};
    std::int32_t target_length = 0;
    RouterSite site = {};  ///< the cluster that it stands in for, if any
    std::optional<kernels::Dtype> precision = {};
    /// Each of these ranks holds its share of the experts. Without them, the model is whole in this
    /// process.
    Transport* ranks = nullptr;
    Transport* tensor_ranks = ranks;
  };

  LoadedModel(const SavedModel& saved, kernels::Backend& backend, kernels::Threads threads,
              const Use& use);
  /// A decoder with the weights of `other`, which must outlive it, for one sequence of so many
  /// tokens on each device.
  LoadedModel(const LoadedModel& other, std::int32_t tokens);

  [[nodiscard]] Transformer& operator*() { return model_; }
  [[nodiscard]] Transformer* operator->() { return &model_; }

 private:
  ModelSpec spec_;
  Transport alone_;
  ExecutionContext exec_;
  std::vector<Placement> placements_;
  Transformer model_;
};

}  // namespace switchyard
