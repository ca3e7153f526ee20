// Drawing one expert after another would give the hot ones too few tokens. This is Madow's
// systematic sampling: the chances lie end to end on a line of length k, and a token takes the
// experts at u, u + 1, …, u + k − 1.

#include "routing/count_sampler.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"

namespace switchyard {
namespace {

constexpr std::int64_t kCertain = std::int64_t{1} << 32;

class CountSampler final : public Source {
 public:
  CountSampler(std::uint64_t seed, std::span<const double> counts, std::int32_t experts,
               std::int32_t k)
      : seed_(seed) {
    for (std::size_t first = 0; first < counts.size(); first += experts) {
      std::vector<std::int64_t>& widths = widths_.emplace_back();
      for (const double chance : inclusion_chances(counts.subspan(first, experts), k))
        widths.push_back(static_cast<std::int64_t>(chance * kCertain));
      // What rounding took off the line goes back, so that no point falls beyond its end.
      std::int64_t lacking = k * kCertain - std::reduce(widths.begin(), widths.end());
      for (std::int32_t e = 0; e < experts && lacking > 0; ++e) {
        const std::int64_t more = counts[first + e] > 0 ? kCertain - widths[e] : 0;
        widths[e] += std::min(lacking, more);
        lacking -= more;
      }
    }
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const std::vector<std::int64_t>& widths = widths_[pass.layer];
    RandomStream stream(seed_, Purpose::sampler, pass, index(device));
    std::vector<std::int32_t> order(widths.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<std::int64_t> ends(widths.size());
    // Neighbours on the line are never drawn together, so its order keeps changing.
    const std::int64_t tokens_an_order = std::ssize(widths) / out.top_k;
    for (std::int32_t token = 0; token < out.tokens; ++token) {
      if (token % tokens_an_order == 0) {
        for (std::size_t i = order.size(); i > 1; --i)
          std::swap(order[i - 1], order[stream.next() * i >> 32]);
        std::transform_inclusive_scan(order.begin(), order.end(), ends.begin(), std::plus(),
                                      [&](std::int32_t e) { return widths[e]; });
      }
      const std::int64_t start = stream.next();
      for (std::int32_t j = 0; j < out.top_k; ++j) {
        const auto place = std::ranges::upper_bound(ends, start + j * kCertain) - ends.begin();
        out.expert[token * out.top_k + j] = ExpertId{order[place]};
      }
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(out.top_k));
  }

 private:
  std::uint64_t seed_;
  std::vector<std::vector<std::int64_t>> widths_;  ///< [layer][expert]
};

}  // namespace

std::vector<double> inclusion_chances(std::span<const double> counts, std::int32_t k) {
  std::vector sorted(counts.begin(), counts.end());
  std::ranges::sort(sorted);
  std::vector<double> below(sorted.size());
  std::partial_sum(sorted.begin(), sorted.end(), below.begin());
  // Those that would pass 1 are certain, and the others share the choices that are left.
  std::size_t top = sorted.size() - 1;
  for (; k > 1 && sorted[top] * k > below[top]; --top) --k;
  std::vector<double> chances(counts.size());
  std::ranges::transform(counts, chances.begin(), [&](double count) {
    return count > sorted[top] ? 1 : std::min(1.0, count * k / below[top]);
  });
  return chances;
}

std::unique_ptr<Source> count_sampler(std::uint64_t seed, std::span<const double> counts,
                                      std::int32_t experts, std::int32_t k) {
  return std::make_unique<CountSampler>(seed, counts, experts, k);
}

}  // namespace switchyard
