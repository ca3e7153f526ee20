// Drawing one expert after another would give the hot ones too few tokens. This is Madow's
// systematic sampling: the chances lie end to end on a line of length k, and a token takes the
// experts at u, u + 1, …, u + k − 1. Under a group limit it first draws its groups in that way, and
// the line has only their experts.

#include "routing/count_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"

namespace switchyard {
namespace {

constexpr std::int64_t kCertain = std::int64_t{1} << 32;

/// Chances, in units of 1/`kCertain`.
using Widths = std::vector<std::int64_t>;

Widths widths_of(std::span<const double> chances, double total) {
  Widths widths;
  for (const double chance : chances)
    widths.push_back(static_cast<std::int64_t>(chance * kCertain));
  // What rounding took off the line goes back, so that no point falls beyond its end.
  std::int64_t lacking = static_cast<std::int64_t>(std::ceil(total * kCertain)) -
                         std::reduce(widths.begin(), widths.end());
  for (std::size_t e = 0; e < widths.size() && lacking > 0; ++e) {
    const std::int64_t more = chances[e] > 0 ? kCertain - widths[e] : 0;
    widths[e] += std::min(lacking, more);
    lacking -= more;
  }
  return widths;
}

class Line {
 public:
  explicit Line(const Widths& widths)
      : widths_(&widths), order_(widths.size()), ends_(widths.size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  void shuffle(RandomStream& stream) {
    for (std::size_t i = order_.size(); i > 1; --i)
      std::swap(order_[i - 1], order_[stream.next() * i >> 32]);
    std::transform_inclusive_scan(order_.begin(), order_.end(), ends_.begin(), std::plus(),
                                  [&](std::int32_t e) { return (*widths_)[e]; });
  }
  [[nodiscard]] std::int64_t length() const { return ends_.back(); }
  [[nodiscard]] std::int32_t at(std::int64_t point) const {
    return order_[std::ranges::upper_bound(ends_, point) - ends_.begin()];
  }

 private:
  const Widths* widths_;
  std::vector<std::int32_t> order_;
  std::vector<std::int64_t> ends_;
};

/// One layer's draws. Any groups that come together have k choices between them.
struct GroupedChances {
  std::int32_t kept = 1;
  std::vector<double> groups;                ///< each one's chance of being drawn
  std::vector<double> choices;               ///< that it then has, on average
  std::vector<std::vector<double>> experts;  ///< [group][expert]: their chances then
};

GroupedChances grouped_chances(std::span<const double> counts, std::int32_t k, GroupLimit limit) {
  const std::vector<double> chances = inclusion_chances(counts, k);
  const std::size_t size = counts.size() / limit.groups;
  std::vector<double> sums(limit.groups);
  for (std::size_t e = 0; e < chances.size(); ++e) sums[e / size] += chances[e];
  if (!limit.binds(k) || limit.groups - std::ranges::count(sums, 0) <= limit.kept)
    return {1, {1}, {static_cast<double>(k)}, {chances}};

  GroupedChances all{limit.kept, inclusion_chances(sums, limit.kept), {}, {}};
  for (std::int32_t group = 0; group < limit.groups; ++group) {
    std::vector<double> own(&chances[group * size], &chances[group * size] + size);
    // Where too few of its experts have any count, the others must fill in.
    for (double& chance : own) chance = std::max(chance, 1e-30);
    all.choices.push_back(
        sums[group] > 0 ? std::min(sums[group] / all.groups[group], static_cast<double>(size)) : 0);
    all.experts.push_back(inclusion_chances(own, all.choices[group]));
  }
  return all;
}

class CountSampler final : public Source {
 public:
  CountSampler(std::uint64_t seed, std::span<const double> counts, std::int32_t experts,
               std::int32_t k, GroupLimit limit)
      : seed_(seed), experts_(experts) {
    for (std::size_t first = 0; first < counts.size(); first += experts) {
      const GroupedChances chances = grouped_chances(counts.subspan(first, experts), k, limit);
      Layer& layer = layers_.emplace_back(chances.kept, widths_of(chances.groups, chances.kept));
      for (std::size_t group = 0; group < chances.groups.size(); ++group)
        layer.experts.push_back(widths_of(chances.experts[group], chances.choices[group]));
    }
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const Layer& layer = layers_[pass.layer];
    RandomStream stream(seed_, Purpose::sampler, pass, index(device));
    Line groups(layer.groups);
    std::vector<Line> lines(layer.experts.begin(), layer.experts.end());
    const auto size = static_cast<std::int32_t>(experts_ / lines.size());
    // Neighbours on a line are never drawn together, so its order keeps changing.
    const std::int32_t tokens_an_order = experts_ / out.top_k;
    for (std::int32_t token = 0; token < out.tokens; ++token) {
      if (token % tokens_an_order == 0) {
        for (Line& line : lines) line.shuffle(stream);
      }
      groups.shuffle(stream);
      const std::int64_t start = lines.size() > 1 ? stream.next() : 0;
      std::int64_t point = stream.next();
      for (std::int32_t i = 0, j = 0; i < layer.kept; ++i) {
        const std::int32_t group = groups.at(start + i * kCertain);
        for (; j < out.top_k && point < lines[group].length(); point += kCertain)
          out.expert[token * out.top_k + j++] = ExpertId{group * size + lines[group].at(point)};
        point -= lines[group].length();
      }
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(out.top_k));
  }

 private:
  struct Layer {
    std::int32_t kept;
    Widths groups;
    std::vector<Widths> experts = {};  ///< by group
  };

  std::uint64_t seed_;
  std::int32_t experts_;
  std::vector<Layer> layers_;
};

}  // namespace

std::vector<double> inclusion_chances(std::span<const double> counts, double k) {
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

double share_moved_by_limit(std::span<const double> counts, std::int32_t k, GroupLimit limit) {
  const std::vector<double> wanted = inclusion_chances(counts, k);
  const GroupedChances drawn = grouped_chances(counts, k, limit);
  const std::size_t size = drawn.experts.front().size();
  double moved = 0;
  for (std::size_t e = 0; e < wanted.size(); ++e)
    moved += std::max(0.0, wanted[e] - drawn.groups[e / size] * drawn.experts[e / size][e % size]);
  return moved / k;
}

std::unique_ptr<Source> count_sampler(std::uint64_t seed, std::span<const double> counts,
                                      std::int32_t experts, std::int32_t k, GroupLimit limit) {
  return std::make_unique<CountSampler>(seed, counts, experts, k, limit);
}

}  // namespace switchyard
