#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"
#include "routing/document_pool.h"
#include "routing/weights.h"
#include "switchyard/router.h"

namespace switchyard {

inline constexpr const char* kTopK = "top-k";

/// What a choice's weight scales. Llama 4 scales the expert's input.
enum class WeightOn : std::uint8_t { output, input };
enum class Exploration : std::uint8_t { argmax, sample };

/// How a token picks and weights its experts.
struct GateRule {
  std::int32_t top_k = 1;
  kernels::Score score = kernels::Score::softmax;
  Weighting weighting;
  WeightOn weight_on = WeightOn::output;
  std::int32_t expert_groups = 1;
  std::int32_t groups_kept = 1;
  kernels::GroupScore group_score = kernels::GroupScore::two_best;
  double second_threshold = 0;  ///< 0: the second choice is always asked for
  std::int32_t reroute_rounds = 0;
  DocumentPool pool = {};

  // These name the router's parts.
  std::string rule = kTopK;
  double top_p = 0.4;
  std::int32_t max_k = 0;  ///< above 0, a token keeps only its first so many choices
  double locality = 0;
  bool quantile_balancing = false;
  double entropy_weight = 0;
  std::vector<std::string> losses = {};  ///< users' own
  RouterSettings settings = {};          ///< of users' parts
  bool adapt = false;                    ///< whether their state changes

  // Only in training.
  double jitter = 0;
  double input_dropout = 0;
  Exploration exploration = Exploration::argmax;

  /// As a trained model runs it: pools, losses and changes of state belong to its training.
  [[nodiscard]] GateRule after_training() const {
    GateRule rest = *this;
    rest.pool = {};
    rest.entropy_weight = 0;
    rest.losses.clear();
    rest.adapt = false;
    return rest;
  }
  /// How many next-best of the router's outputs a token may need for rerouting.
  [[nodiscard]] std::int32_t spares(std::int32_t outputs) const {
    return std::min(outputs / expert_groups * groups_kept - top_k, top_k * reroute_rounds);
  }
  [[nodiscard]] kernels::Selection selection(std::int32_t outputs) const {
    return {score, top_k + spares(outputs), expert_groups, groups_kept, group_score};
  }
};

}  // namespace switchyard
