#include "placement/drift.h"

#include <cmath>
#include <numeric>

#include "core/functions.h"

namespace switchyard {
namespace {

// Chosen on synthetic loads and on a recording of Granite 3.1 1B, apart from those in the manual.
constexpr double kGrowth = 0.75;  ///< an expert's deviation goes with this power of its load
/// The shares of the windows' covariance that are expected again, together and for each expert
/// alone. Later loads are a mix of several windows, and vary less than one.
constexpr double kTogether = 0.5, kAlone = 0.1;

double sum_of(std::span<const double> loads) {
  return std::accumulate(loads.begin(), loads.end(), 0.0);
}

}  // namespace

Drift drift_of(std::span<const double> loads, std::span<const std::vector<double>> windows,
               std::optional<double> stated) {
  const double all = sum_of(loads);
  if (all == 0 || (windows.size() < 2 && stated == 0)) return {};
  const double mean = all / static_cast<double>(loads.size());
  const double usual = stated.value_or(kUsualDrift);
  Drift drift;
  double spread = 0;
  for (const double load : loads) {
    const double deviation = usual * mean * power(std::max(load / mean, 0.05), kGrowth);
    drift.variance.push_back(deviation * deviation);
    spread += (load - mean) * (load - mean);
  }
  if (stated) drift.evident = sum_of(drift.variance);
  // What was seen has the same noise in it, so the hottest experts are likely to cool.
  const double noise = sum_of(drift.variance) / 2;
  const double cooling = noise > 0 ? std::min(0.5, noise / (spread + noise)) : 0;
  for (const double load : loads) drift.expected.push_back(load + cooling * (mean - load));
  if (windows.size() < 2) return drift;

  double seen = 0;
  for (const std::vector<double>& window : windows) seen += sum_of(window);
  drift.together.resize(loads.size() * windows.size());
  for (std::size_t w = 0; w < windows.size(); ++w) {
    const double own = sum_of(windows[w]);
    for (std::size_t e = 0; e < loads.size() && own > 0; ++e) {
      const double change = std::sqrt(own / seen) * (windows[w][e] * all / own - loads[e]);
      drift.together[e * windows.size() + w] = std::sqrt(kTogether) * change;
      drift.variance[e] += kAlone * change * change;
      drift.evident += (kTogether + kAlone) * change * change;
    }
  }
  return drift;
}

}  // namespace switchyard
