#include "simulator/even_routing.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "routing/assignments.h"

namespace switchyard {
namespace {

double mean_over_batches(const RoutingSamples& samples, std::int32_t layer,
                         double LayerSample::* figure) {
  double mean = 0;
  for (std::int32_t batch = 0; batch < samples.batches(); ++batch)
    mean += samples.all[batch * samples.layers + layer].*figure / samples.batches();
  return mean;
}

}  // namespace

EvenRouting::EvenRouting(const CostSpec& spec)
    : ragged_(spec.ragged),
      top_k_(spec.top_k),
      widest_(std::min(kMaxTopK, spec.shape.router_outputs())),
      routed_share_(spec.even_choices() / spec.top_k) {}

EvenRouting::Widths EvenRouting::widths_of(const RoutingSamples& like, std::int32_t layer) const {
  const double mean =
      ragged_ ? mean_over_batches(like, layer, &LayerSample::choices) / routed_share_ : top_k_;
  const auto whole = [&](double width) {
    return std::clamp(static_cast<std::int32_t>(width), 1, widest_);
  };
  return {whole(std::floor(mean + 1e-9)), whole(std::ceil(mean - 1e-9)), mean};
}

std::vector<std::int32_t> EvenRouting::missing(const RoutingSamples& like) const {
  if (like.alike || (ragged_ && like.all.empty())) return {};
  std::set<std::int32_t> widths;
  for (std::int32_t layer = 0; layer < like.layers; ++layer) {
    const Widths own = widths_of(like, layer);
    widths.insert({own.below, own.above});
  }
  std::erase_if(widths, [&](std::int32_t width) { return by_width_.contains(width); });
  return {widths.begin(), widths.end()};
}

void EvenRouting::add(std::int32_t width, RoutingSamples even) {
  by_width_.emplace(width, std::move(even));
}

const RoutingSamples* EvenRouting::same_as(const RoutingSamples& like) const {
  const auto found = by_width_.find(top_k_);
  if (found == by_width_.end()) return nullptr;
  const LayerSample& full = found->second.all.front();
  const bool same = std::ranges::all_of(like.all, [&](const LayerSample& one) {
    return one.filled == full.filled && one.choices == full.choices;
  });
  return same ? &found->second : nullptr;
}

RoutingSamples EvenRouting::filled_as(const RoutingSamples& like) const {
  RoutingSamples scaled{like.layers, {}, true};
  for (std::int32_t layer = 0; layer < like.layers; ++layer) {
    const Widths widths = widths_of(like, layer);
    const LayerSample& below = by_width_.at(widths.below).all.front();
    const LayerSample& above = by_width_.at(widths.above).all.front();
    // Less than one choice a token counts as fewer tokens.
    const double filled = mean_over_batches(like, layer, &LayerSample::filled) / below.filled *
                          std::min(1.0, widths.mean);
    LayerSample& own = scaled.all.emplace_back(below);
    for (std::size_t piece = 0; piece < own.healthy.size(); ++piece) {
      const double between =
          std::lerp(std::ranges::max(below.healthy[piece]), std::ranges::max(above.healthy[piece]),
                    widths.mean - widths.below);
      own.healthy[piece] = {(Piece(piece) == Piece::counts ? 1 : filled) * between};
    }
  }
  return scaled;
}

}  // namespace switchyard
