#pragma once

#include "placement/placement.h"
#include "routers/part_state.h"
#include "routing/assignments.h"
#include "routing/documents.h"

namespace switchyard {

/// What a scorer made of some devices' rows, device after device.
struct ScoredRows {
  Pass pass;
  bool training = false;
  std::span<const float> logits;      ///< [row, expert], with any mask added
  const Documents& documents;         ///< they tell which rows are padding
  std::span<const DeviceId> devices;  ///< by their numbers in the cluster
  std::span<const std::int32_t> ids = {};
  const Placement* placement = nullptr;  ///< null without a cluster
};

/// One device's real tokens, and what a part is shown of them.
struct DeviceTokens {
  /// Takes `rows` of `scored`, from `first` on. `shape` has all that does not depend on those.
  DeviceTokens(const RouterInput& shape, const ScoredRows& scored, std::int64_t first,
               std::int32_t rows, DeviceId device, RouterSite site);

  /// With the scorer's own logits and scores, or else those that the choice is made by.
  [[nodiscard]] RouterInput input(bool for_the_choice = false) const;
  /// Takes a selector's answer. Returns what is wrong with it, or nothing.
  [[nodiscard]] std::string accept(std::vector<Choice> answer, std::int32_t most_a_token);
  /// The last `spares` of each token's choices become its spares.
  void write(std::int32_t spares, Assignments& out);

  RouterInput facts;
  std::int32_t all_rows;
  std::vector<std::int32_t> row_of;  ///< by token
  std::vector<float> logits, scores;
  std::vector<float> adjusted_logits, adjusted_scores;  ///< empty if no part adjusts them
  std::vector<std::int32_t> ids, documents, domains, expert_devices, expert_nodes;
  std::vector<Choice> choices;
};

}  // namespace switchyard
