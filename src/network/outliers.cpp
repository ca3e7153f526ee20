#include "network/outliers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "core/interrupt.h"

namespace switchyard {
namespace {

using Curve = std::vector<const Measurement*>;  // by size

constexpr std::size_t kShortestCurve = 4;
/// As a logarithm. A curve may bend at its small end, so the first size gets twice as much room.
constexpr double kLeastDeviation = 0.05;
/// How many times further off than any other a point must be.
constexpr double kLoneliness = 8;

/// How far point i is from the straight line through its neighbours, as a logarithm.
double deviation(const Curve& curve, std::size_t i) {
  const bool last = i + 1 == curve.size();
  const Measurement& a = *curve[i == 0 ? 2 : i - 1];
  const Measurement& b = *curve[last ? i - 2 : i + 1];
  const Measurement& point = *curve[i];
  const double line =
      a.seconds + (b.seconds - a.seconds) * (point.bytes - a.bytes) / (b.bytes - a.bytes);
  // While fixed costs rule, the last size may be the first that the bandwidth limits.
  if (last && a.seconds / b.seconds < 0.75 * a.bytes / b.bytes && point.seconds > line &&
      point.seconds / a.seconds < point.bytes / a.bytes)
    return 0;
  return line > 0 ? std::abs(std::log(point.seconds / line)) : 0;
}

/// The largest deviation of the inner points near position `at`.
double roughness(const Curve& curve, std::size_t at) {
  constexpr std::size_t kReach = 4;
  double worst = 0;
  for (std::size_t i = std::max(at, kReach + 1) - kReach; i + 1 < curve.size() && i < at + kReach;
       ++i)
    worst = std::max(worst, deviation(curve, i));
  return worst;
}

/// The point without which the curve around it is smoothest, if that makes it smooth.
std::optional<std::size_t> loneliest(const Curve& curve) {
  std::optional<std::size_t> found;
  // Three points lie near some line by chance more easily than four do.
  double best = curve.size() > kShortestCurve ? kLoneliness : kLoneliness * kLoneliness;
  for (std::size_t i = 0; i < curve.size() && curve.size() >= kShortestCurve; ++i) {
    const double off = deviation(curve, i);
    if (off < (i == 0 ? 2 : 1) * kLeastDeviation) continue;
    Curve rest = curve;
    rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(i));
    if (const double times = off / std::max(roughness(rest, i), 1e-9); times > best) {
      best = times;
      found = i;
    }
  }
  return found;
}

}  // namespace

std::vector<bool> lone_outliers(std::span<const Measurement> points) {
  // A size that comes again belongs to another sweep of the same job.
  std::map<std::tuple<std::string, std::int32_t, std::int32_t, double>, int> seen;
  std::map<std::tuple<std::string, std::int32_t, std::int32_t, int>, Curve> curves;
  for (const Measurement& p : points) {
    const int sweep = seen[{p.series, p.ranks, p.per_node, p.bytes}]++;
    curves[{p.series, p.ranks, p.per_node, sweep}].push_back(&p);
  }
  std::vector<bool> lone(points.size());
  for (auto& [job, curve] : curves) {
    std::ranges::sort(curve, {}, &Measurement::bytes);
    // Many such points are not accidents, but the machine's way.
    for (std::size_t left = std::min<std::size_t>(3, 1 + curve.size() / 12); left > 0; --left) {
      check_interrupt();
      const std::optional<std::size_t> i = loneliest(curve);
      if (!i) break;
      lone[curve[*i] - points.data()] = true;
      curve.erase(curve.begin() + static_cast<std::ptrdiff_t>(*i));
    }
  }
  return lone;
}

}  // namespace switchyard
