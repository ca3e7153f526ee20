#include "model/positions.h"

#include <cmath>
#include <numbers>

#include "core/functions.h"

namespace switchyard {
namespace {

/// [place, cosines | sines]
std::vector<float> rope_table(std::int32_t places, std::int64_t angles) {
  std::vector<float> table(2 * angles * places);
  for (std::int64_t j = 0; j < angles; ++j) {
    const double turns =
        power(1e4, -static_cast<double>(j) / static_cast<double>(angles)) / (2 * std::numbers::pi);
    for (std::int32_t place = 0; place < places; ++place) {
      table[2 * angles * place + j] = static_cast<float>(cosine_of_turns(place * turns));
      table[2 * angles * place + angles + j] =
          static_cast<float>(cosine_of_turns(place * turns - 0.25));
    }
  }
  return table;
}

}  // namespace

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
    const std::int64_t angles = shape.rope_width / 2;
    backend_.upload(rope_table(spec.sequence_length, angles).data(),
                    rope_.shape(spec.sequence_length, 2 * angles, kernels::Dtype::fp32));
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

void Positions::add_to(kernels::Attending& attending) const {
  attending.rope = rope_.view();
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
