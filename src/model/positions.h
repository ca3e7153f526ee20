#pragma once

#include "layer/weight_set.h"
#include "layer/workspace.h"
#include "model/spec.h"

namespace switchyard {

/// T5's bucket for a key that is `ahead` places after its query. The nearest half of the buckets
/// hold one distance each, and the others ever more. The encoder has half of all for each
/// direction.
[[nodiscard]] std::int32_t bucket_of(std::int32_t ahead, PositionBuckets buckets, Side side);

/// How the self-attention of one side knows where tokens are: by RoPE, or
/// by a learnt bias that all its blocks share.
class Positions {
 public:
  /// Collective.
  Positions(const ExecutionContext& exec, const ModelSpec& spec, Side side, Workspace& workspace);

  /// Prepares for sequences of so many tokens.
  void reach(std::int64_t places);
  void add_to(kernels::Attending& attending) const;

  // Between these two, the blocks add to `bias_terms`.
  void begin_backward();
  void end_backward();
  [[nodiscard]] kernels::Matrix bias_terms() const { return terms_.view(); }

  [[nodiscard]] std::vector<WeightSet*> weights() {
    return bias_ ? std::vector{bias_.get()} : std::vector<WeightSet*>();
  }

 private:
  kernels::Backend& backend_;
  Workspace& work_;
  std::unique_ptr<WeightSet> bias_;
  std::vector<std::int32_t> buckets_;
  Rope rope_;
  std::int64_t angles_ = 0;
  kernels::Tensor table_{backend_}, terms_{backend_};
};

}  // namespace switchyard
