#pragma once

#include <map>

#include "model/transformer.h"
#include "model/updater.h"

namespace switchyard {

/// One rank's weights and optimiser's state, on the host, while the experts are placed anew.
class ModelState {
 public:
  ModelState(Transformer& model, const Updater& updater);

  /// Collective. Fills a model with the placements `after`; experts that are new to a rank come
  /// from the rank of their first copy `before`.
  void restore(Transformer& model, const Updater& updater, std::span<const Placement> before,
               std::span<const Placement> after);

 private:
  /// By expert: its weights, and then both moments.
  using Matrices = std::map<ExpertId, std::vector<float>>;

  std::vector<Matrices> sets_;
  std::vector<RouterMemory> routers_;
};

}  // namespace switchyard
