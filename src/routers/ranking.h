#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "core/functions.h"

namespace switchyard {

/// The places of the `count` highest keys, the highest first. Ties go to the lowest place.
template <class Keys>
[[nodiscard]] std::vector<std::int32_t> highest(const Keys& keys, std::int64_t count) {
  std::vector<std::int32_t> places(keys.size());
  std::iota(places.begin(), places.end(), 0);
  const auto end = places.begin() + std::min(count, std::ssize(places));
  std::partial_sort(places.begin(), end, places.end(), [&](std::int32_t a, std::int32_t b) {
    return keys[a] != keys[b] ? keys[a] > keys[b] : a < b;
  });
  places.erase(end, places.end());
  return places;
}

[[nodiscard]] inline std::vector<double> softmax_of(std::span<const float> logits) {
  const double top = std::ranges::max(logits);
  std::vector<double> shares(logits.begin(), logits.end());
  for (double& share : shares) share = share - top < -700 ? 0 : exponential(share - top);
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
  return shares;
}

}  // namespace switchyard
