#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace switchyard {

/// What one rank did in one step, over all layers.
struct RankStep {
  double seconds = 0;  ///< all phases
  double wait_seconds = 0;
  double expert_seconds = 0;  ///< forward and backward
  double rows = 0;            ///< of its routed experts
  double weight_passes = 0;
};

/// One rank over the steps.
struct RankFinding {
  RankStep mean;
  double seconds_per_row = 0;  ///< median over steps; NaN if it had no rows
  /// Median of its expert time over the most that its work explains at the other ranks' pace; NaN
  /// if no other rank had work.
  double slowdown = 0;
  bool more_work = false;
  bool slow = false;
};

/// One step cannot tell a slow rank from an unlucky moment.
inline constexpr std::int64_t kStepsToJudge = 2;

/// Tells ranks that had more work from ranks that are slow. `steps` is [step][rank], warm-up left
/// out; `devices` is what each rank hosts; `row_passes` is 1, or 3 with a backward pass.
[[nodiscard]] std::vector<RankFinding> judge_ranks(std::span<const std::vector<RankStep>> steps,
                                                   std::span<const std::int32_t> devices,
                                                   double row_passes);

}  // namespace switchyard
