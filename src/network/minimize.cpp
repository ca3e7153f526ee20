#include "network/minimize.h"

#include <algorithm>

namespace switchyard {
namespace {

using LossFunction = std::function<double(const std::vector<double>&)>;
using Vertex = std::pair<double, std::vector<double>>;

/// The point `share` of the way from `a` to `b`.
Vertex along(const LossFunction& f, std::vector<double> a, const std::vector<double>& b,
             double share) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += share * (b[i] - a[i]);
  return {f(a), std::move(a)};
}

Vertex descend(const LossFunction& f, const Vertex& start, double step) {
  const std::size_t n = start.second.size();
  std::vector simplex(n + 1, start);
  for (std::size_t i = 0; i < n; ++i) {
    simplex[i].second[i] += step;
    simplex[i].first = f(simplex[i].second);
  }
  for (std::size_t round = 0;; ++round) {
    std::ranges::sort(simplex);
    Vertex& worst = simplex.back();
    if (worst.first - simplex[0].first <= 1e-9 || round >= 200 * n) return simplex[0];
    std::vector<double> centre(n);
    for (std::size_t at = 0; at < n * n; ++at) {
      centre[at % n] += simplex[at / n].second[at % n] / static_cast<double>(n);
    }
    const Vertex mirrored = along(f, centre, worst.second, -1);
    if (mirrored < simplex[0]) {
      worst = std::min(mirrored, along(f, centre, worst.second, -2));
    } else if (mirrored < simplex[n - 1]) {
      worst = mirrored;
    } else if (Vertex inner = along(f, centre, std::min(mirrored, worst).second, 0.5);
               inner.first < std::min(mirrored.first, worst.first)) {
      worst = std::move(inner);
    } else {
      for (std::size_t i = 1; i <= n; ++i) {
        simplex[i] = along(f, simplex[0].second, simplex[i].second, 0.5);
      }
    }
  }
}

}  // namespace

double minimize(const LossFunction& f, std::vector<double>& x) {
  Vertex best{f(x), x};
  // A simplex can flatten short of the minimum; a fresh one then goes on.
  for (const double step : {0.2, -0.1, 0.03}) best = descend(f, best, step);
  x = best.second;
  return best.first;
}

}  // namespace switchyard
