// Drawing one expert after another would give the hot ones too few tokens. This is Madow's
// systematic sampling: the chances lie end to end on a line of length k, and a token takes the
// experts at u, u + 1, …, u + k − 1. Under a group limit it first draws its groups in that way, and
// the line has only their experts.

#include "routing/systematic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace switchyard {
namespace {

constexpr std::int64_t kCertain = std::int64_t{1} << 32;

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

}  // namespace

SystematicDraw::Line::Line(std::span<const double> chances, double total)
    : ends(chances.size()), order(chances.size()) {
  std::iota(order.begin(), order.end(), 0);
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
}

void SystematicDraw::Line::shuffle(RandomStream& stream) {
  for (std::size_t i = order.size(); i > 1; --i)
    std::swap(order[i - 1], order[stream.next() * i >> 32]);
  std::transform_inclusive_scan(order.begin(), order.end(), ends.begin(), std::plus(),
                                [&](std::int32_t e) { return widths[e]; });
}

std::int32_t SystematicDraw::Line::at(std::int64_t point) const {
  // The first end beyond the point, without branches, which would be mispredicted.
  std::size_t first = 0;
  for (std::size_t left = ends.size(); left > 1; left -= left / 2)
    first += std::size_t{ends[first + left / 2 - 1] <= point} * (left / 2);
  return order[first];
}

SystematicDraw::SystematicDraw(std::span<const double> counts, std::int32_t k, GroupLimit limit) {
  const GroupedChances chances = grouped_chances(counts, k, limit);
  kept_ = chances.kept;
  groups_ = Line(chances.groups, chances.kept);
  for (std::size_t group = 0; group < chances.groups.size(); ++group)
    experts_.emplace_back(chances.experts[group], chances.choices[group]);
}

void SystematicDraw::shuffle_experts(RandomStream& stream) {
  for (Line& line : experts_) line.shuffle(stream);
}

void SystematicDraw::draw(RandomStream& stream, std::span<ExpertId> chosen) const {
  const std::int64_t start = experts_.size() > 1 ? stream.next() : 0;
  std::int64_t point = stream.next();
  for (std::int64_t i = 0, j = 0; i < kept_; ++i) {
    const std::int32_t group = groups_.at(start + i * kCertain);
    const Line& line = experts_[group];
    for (; j < std::ssize(chosen) && point < line.ends.back(); point += kCertain)
      chosen[j++] = ExpertId(group * std::ssize(line.ends) + line.at(point));
    point -= line.ends.back();
  }
}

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

std::vector<double> drawn_chances(std::span<const double> counts, std::int32_t k,
                                  GroupLimit limit) {
  const GroupedChances drawn = grouped_chances(counts, k, limit);
  const std::size_t size = drawn.experts.front().size();
  std::vector<double> chances(counts.size());
  for (std::size_t e = 0; e < chances.size(); ++e)
    chances[e] = drawn.groups[e / size] * drawn.experts[e / size][e % size];
  return chances;
}

double share_moved_by_limit(std::span<const double> counts, std::int32_t k, GroupLimit limit) {
  const std::vector<double> wanted = inclusion_chances(counts, k);
  const std::vector<double> drawn = drawn_chances(counts, k, limit);
  double moved = 0;
  for (std::size_t e = 0; e < wanted.size(); ++e) moved += std::max(0.0, wanted[e] - drawn[e]);
  return moved / k;
}

}  // namespace switchyard
