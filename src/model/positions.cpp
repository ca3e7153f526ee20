#include "model/positions.h"

#include <cmath>

#include "core/functions.h"
#include "model/rope.h"

namespace switchyard {

std::int32_t bucket_of(std::int32_t ahead, PositionBuckets buckets, Side side) {
  const bool both_ways = side == Side::encoder;
  const std::int32_t count = both_ways ? buckets.count / 2 : buckets.count;
  const std::int32_t first = both_ways && ahead > 0 ? count : 0;
  const std::int32_t distance = both_ways ? std::abs(ahead) : std::max(-ahead, 0);
  const std::int32_t exact = count / 2;
  if (distance < exact) return first + distance;
  // Rounded as in transformers, since some distances lie right on a border.
  const float times = static_cast<float>(distance) / static_cast<float>(exact);
  const float share = static_cast<float>(logarithm(times)) /
                      static_cast<float>(logarithm(1.0 * buckets.max_distance / exact));
  const auto further = static_cast<std::int32_t>(share * static_cast<float>(count - exact));
  return first + std::min(exact + further, count - 1);
}

Positions::Positions(const ExecutionContext& exec, const ModelSpec& spec, Side side,
                     Workspace& workspace)
    : backend_(exec.backend), work_(workspace) {
  const Architecture& model = spec.architecture;
  const AttentionShape& shape = model.blocks[model.first(side)].attention.front();
  if (shape.positions == PositionEncoding::rope) {
    rope_ = shape.rope;
    angles_ = shape.rope_width / 2;
    reach(spec.sequence_length);
    return;
  }
  bias_ = std::make_unique<WeightSet>(
      exec, spec.layer_of(side), static_cast<std::int32_t>(side),
      Parameter{"position_bias",
                Purpose::position_bias,
                {1, std::int64_t{model.buckets.count} * shape.heads},
                std::sqrt(2 / static_cast<float>(model.buckets.count + shape.heads)),
                Parameter::Use::lookup});
  for (std::int32_t i = -model.buckets.max_distance; i <= model.buckets.max_distance; ++i)
    buckets_.push_back(bucket_of(i, model.buckets, side));
}

void Positions::reach(std::int64_t places) {
  if (bias_ || places <= table_.view().rows) return;
  backend_.upload(rope_table(rope_, places, angles_).data(),
                  table_.shape(places, 2 * angles_, kernels::Dtype::fp32));
}

void Positions::add_to(kernels::Attending& attending) const {
  attending.rope = table_.view();
  attending.buckets = buckets_;
  if (bias_) attending.bias = bias_->master();
}

void Positions::begin_backward() {
  if (!bias_) return;
  backend_.clear(
      terms_.shape(work_.token_bounds.back(), bias_->master().columns, kernels::Dtype::fp32));
}

void Positions::end_backward() {
  if (bias_) bias_->sum_gradient(work_.ones.view(), terms_.view(), work_.token_bounds);
}

}  // namespace switchyard
