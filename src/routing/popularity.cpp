#include "routing/popularity.h"

#include <algorithm>
#include <numeric>

namespace switchyard {

Popularity::Popularity(std::span<const double> weights)
    : columns_(weights.size()),
      heaviest_first_(weights.size()),
      place_(weights.size()),
      weight_(weights.size()),
      tail_(weights.size() + 1) {
  const auto n = static_cast<std::int32_t>(weights.size());
  std::iota(heaviest_first_.begin(), heaviest_first_.end(), 0);
  std::ranges::stable_sort(heaviest_first_, std::greater(), [&](auto i) { return weights[i]; });
  for (std::int32_t place = n - 1; place >= 0; --place) {
    place_[heaviest_first_[place]] = place;
    weight_[place] = weights[heaviest_first_[place]];
    tail_[place] = tail_[place + 1] + weight_[place];
  }

  std::vector<double> height(n);
  std::vector<std::int32_t> low;
  std::vector<std::int32_t> high;
  for (std::int32_t i = 0; i < n; ++i) {
    height[i] = weights[i] / tail_[0] * n;
    columns_[i] = {0, i};
    (height[i] < 1 ? low : high).push_back(i);
  }
  while (!low.empty() && !high.empty()) {
    const std::int32_t filled = low.back();
    const std::int32_t donor = high.back();
    low.pop_back();
    columns_[filled] = {static_cast<std::uint32_t>(height[filled] * 0x1p32), donor};
    height[donor] -= 1 - height[filled];
    if (height[donor] < 1) {
      high.pop_back();
      low.push_back(donor);
    }
  }
}

// Out of line, so that the loop of first draws stays short.
[[gnu::noinline]] std::int32_t Popularity::draw_again(RandomStream& stream,
                                                      std::span<const std::int32_t> taken) const {
  constexpr int kTries = 8;
  for (int tries = 1; tries < kTries; ++tries) {
    if (const std::int32_t value = draw(stream); !contains(taken, value)) return value;
  }
  return draw_other(stream, taken);
}

std::int32_t Popularity::draw_other(RandomStream& stream,
                                    std::span<const std::int32_t> taken) const {
  // The weight that is left is added up, since subtracting from the total would cancel.
  std::int32_t end = 0;
  for (const std::int32_t value : taken) end = std::max(end, place_[value] + 1);
  const auto is_free = [&](std::int32_t place) { return !contains(taken, heaviest_first_[place]); };
  double left = tail_[end];
  for (std::int32_t place = 0; place < end; ++place) left += is_free(place) ? weight_[place] : 0;

  return walk(stream.uniform() * left,
              [&](std::int32_t place) { return place >= end || is_free(place); });
}

}  // namespace switchyard
