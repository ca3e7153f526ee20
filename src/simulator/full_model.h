#pragma once

// From samples of routing to a step of the whole job.

#include <memory>
#include <span>

#include "core/numbers.h"
#include "simulator/even_routing.h"
#include "simulator/memory.h"
#include "simulator/step_player.h"

namespace switchyard {

/// One step of the full model, or the mean of several. What a result does not hold is NaN.
struct FullModelStep {
  double parameters = 0;
  double step_seconds = 0;
  double all_to_all_seconds = 0;  ///< not hidden, on the device that spends longest on them
  double tokens = 0;
  // Bytes on the fullest device.
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;
  double kv_cache = kNaN;
  double even_step_seconds = kNaN;  ///< of the same job, with its routing forced even
  double flops = kNaN;              ///< that the model needs for `tokens`
  double overflow_chance = kNaN;
  double largest_batch = kNaN;
  double software_spread = kNaN;  ///< what the framework adds to the range of `budget`
  ErrorBudget budget = {};        ///< of the step
  PartSeconds parts = {};
  Amounts<Activity, kTurnKinds> turns = {};  ///< of the mean stage, under even routing
  std::vector<StageMemory> stages = {};

  [[nodiscard]] Estimate step() const;
  [[nodiscard]] double tokens_per_second() const { return tokens / step_seconds; }
  [[nodiscard]] double all_to_all_share() const { return all_to_all_seconds / step_seconds; }
  [[nodiscard]] double training_bytes() const {
    return weights + gradients + optimizer + activations;
  }
  [[nodiscard]] double bytes() const { return training_bytes() + (kv_cache > 0 ? kv_cache : 0); }
};

/// Times, tokens and activations are means. The rest follows the placement, and is the last step's.
[[nodiscard]] FullModelStep mean_step(std::span<const FullModelStep> steps);

/// What one copy of an expert takes along when it moves: its weights, and in training its share of
/// the optimiser's state.
[[nodiscard]] double expert_bytes(const JobSpec& job);

/// The most spans that a step leaves.
[[nodiscard]] std::int64_t most_spans(const JobSpec& job);

class FullModel {
 public:
  FullModel(JobSpec job, const Topology& machine);
  FullModel(const FullModel&) = delete;
  FullModel& operator=(const FullModel&) = delete;

  [[nodiscard]] const JobSpec& job() const { return job_; }
  [[nodiscard]] const MemoryModel& memory() const { return memory_; }
  void set_overheads(const Overheads& overheads);
  /// A step is compared with the same job under even routing, if none of this is missing.
  [[nodiscard]] EvenRouting& even_routing() { return even_routing_; }

  /// `spans`, unless it is null, gets the step's.
  [[nodiscard]] FullModelStep step(const RoutingSamples& samples, std::int64_t step,
                                   std::vector<Span>* spans = nullptr);
  /// The time alone, of a job without stragglers.
  [[nodiscard]] double seconds(const RoutingSamples& samples);

 private:
  enum class Lanes : std::uint8_t { one, groups, devices };

  /// With the stragglers of `slow_step`, if there is one.
  [[nodiscard]] PlayedStep play(const RoutingSamples& samples, Lanes lanes,
                                std::optional<std::int64_t> slow_step = {},
                                std::vector<Span>* spans = nullptr);
  [[nodiscard]] std::vector<ChunkUpdate> updates(const RoutingSamples& samples,
                                                 Transfers& transfers) const;
  [[nodiscard]] std::vector<double> slowdowns(std::int32_t stage, Pass pass) const;
  [[nodiscard]] ErrorBudget budget(const RoutingSamples& samples, const PlayedStep& played);
  [[nodiscard]] double moving_seconds(const RoutingSamples& samples) const;
  /// None if even routing is missing.
  [[nodiscard]] std::optional<PlayedStep> play_even(const RoutingSamples& like);
  [[nodiscard]] double tokens(const RoutingSamples& samples) const;
  [[nodiscard]] double steps_a_pass() const;

  JobSpec job_;
  Topology machine_;
  JobBlocks blocks_;
  MemoryModel memory_;
  ShardKernels kernels_;
  Transfers transfers_;
  BlockGraphs graphs_;
  EvenRouting even_routing_{job_.cost};
  std::optional<PlayedStep> even_;  ///< of full batches
};

}  // namespace switchyard
