// A quick estimate of the time guides a search over swaps; the cost model then judges what it
// found.

#include "cost/affinity.h"

#include <cmath>
#include <numeric>

#include "cost/compute_model.h"
#include "cost/mean_traffic.h"
#include "placement/hedge.h"
#include "placement/policies.h"

namespace switchyard {
namespace {

constexpr int kHardest = 0;

/// The mean of order 2^`squarings`, which nears the largest value; `kHardest` gives just that.
double soft_most(std::span<const double> values, int squarings) {
  const double most = std::ranges::max(values);
  if (squarings == kHardest || most <= 0) return most;
  double sum = 0;
  for (const double value : values) {
    double power = std::max(value / most, 0.25);  // far enough down, and never subnormal
    for (int i = 0; i < squarings; ++i) power *= power;
    sum += power;
  }
  sum /= static_cast<double>(values.size());
  for (int i = 0; i < squarings; ++i) sum = std::sqrt(sum);
  return most * sum;
}

/// The seconds that one more row adds to a step.
struct Prices {
  double compute = 0;
  double near = 0;        ///< on a device's links inside its node
  double far = 0;         ///< on its share of the slowest tier outside
  std::int32_t lane = 1;  ///< devices that share their links out of the node

  Prices(const Topology& topology, const CostSpec& spec, double mean_rows, double slots) {
    compute = compute_model(topology.device, spec)->row_price(mean_rows, slots);
    const double trips = spec.backward ? 2 : 1;
    const std::int32_t width = spec.shape.routed_width();
    const auto bytes = static_cast<double>(row_bytes(spec.dispatch_precision, width) +
                                           row_bytes(spec.combine_precision, width));
    const Reach reach = spec.ep_size > topology.node_size() ? Reach::network : Reach::node;
    const ExchangeCost cost(topology, spec.libraries.exchange,
                            {reach, spec.ep_size, spec.shape.experts});
    std::int32_t inside = 1;
    for (const Tier& tier : topology.tiers) {
      if (inside >= spec.ep_size) break;
      const double efficiency = cost.links[&tier - topology.tiers.data()].efficiency;
      const double seconds =
          trips * bytes * inside / (tier.links * tier.bandwidth.value * efficiency);
      const bool first = &tier == &topology.tiers.front();
      (first ? near : far) = std::max(first ? near : far, seconds);
      if (inside == topology.node_size()) lane = std::max(1, inside / tier.links);
      inside = tier.devices;
    }
  }
};

class Search {
 public:
  Search(const Profile& profile, const SlotTable& start, const ReplicaRule& replica,
         const Topology& topology, const CostSpec& spec)
      : holdings_(profile, start, spec.shape.experts, spec.exchange.node_size),
        replica_(replica),
        group_(start.devices),
        relayed_(spec.exchange.algorithm == Algorithm::hierarchical),
        rows_(profile.rows()),
        prices_(topology, spec, std::accumulate(rows_.begin(), rows_.end(), 0.0) / group_,
                start.slots()),
        sums_(kSums * std::size_t(group_)) {
    for (std::int32_t d = 0; d < group_; ++d) {
      node_.push_back(d / holdings_.node_size);
      lane_.push_back(d / (relayed_ ? holdings_.node_size : prices_.lane));
    }
    for (std::int32_t e = 0; e < spec.shape.experts; ++e) deal(ExpertId{e}, 1);
  }

  /// Swaps within islands. It first lowers means, and then ever more nearly the busiest.
  SlotTable run(std::int32_t islands) {
    const auto size = static_cast<std::int64_t>(holdings_.table.experts.size());
    const std::int64_t tries = std::min(100 * size, 1'500'000 / (group_ + std::int64_t{16}));
    RandomStream stream(0, Purpose::placement);
    SlotTable best = holdings_.table;
    double least = estimate(kHardest);
    for (const int squarings : {2, 4, 6, 8}) {
      double now = estimate(squarings);
      for (std::int64_t i = 0; i < tries; ++i) {
        const auto a = static_cast<std::int32_t>(stream.below(size));
        const auto b = static_cast<std::int32_t>(a / (size / islands) * (size / islands) +
                                                 stream.below(size / islands));
        try_swap(a, b, squarings, now);
      }
      if (const double reached = estimate(kHardest); reached < least)
        least = reached, best = holdings_.table;
    }
    return best;
  }

 private:
  /// Assignments by position: all that arrive, those from its node and from afar, and those that
  /// leave its node.
  enum Sum : std::uint8_t { load, near_in, far_in, far_out, kSums };

  std::span<double> sum(Sum which) { return std::span(sums_).subspan(which * group_, group_); }

  void deal(ExpertId expert, double sign) {
    if (expert == ExpertId::none) return;
    const std::span<const std::int32_t> all = holdings_.replicas[index(expert)];
    const bool choosy = !replica_.is_even() && all.size() > 1;
    for (std::int32_t source = 0; source < group_; ++source) {
      const auto replicas = choosy ? nearest(all, {}, DeviceId{source}, replica_) : all;
      const double rows = sign * rows_[index(expert) * group_ + source] / double(replicas.size());
      for (const std::int32_t d : replicas) {
        sum(load)[d] += rows;
        if (node_[d] != node_[source]) {
          sum(far_in)[d] += rows;
          sum(far_out)[source] += rows;
        } else if (d != source) {
          sum(near_in)[d] += rows;
        }
      }
    }
  }

  double estimate(int squarings) {
    const std::int32_t lanes = lane_.back() + 1;
    near_.resize(group_);
    far_.assign(2 * std::size_t(lanes), 0);
    const double forwarded = relayed_ ? 1 - 1.0 / holdings_.node_size : 0;
    double far_rows = 0;
    double far_assignments = 1e-9;
    for (std::int32_t d = 0; d < group_; ++d) {
      const double factor = holdings_.devices[d].factor();
      const double rows = sum(far_in)[d] * (relayed_ ? holdings_.nodes[node_[d]].factor() : factor);
      near_[d] = (sum(near_in)[d] + forwarded * sum(far_in)[d]) * factor;
      far_[lane_[d]] += rows;
      far_rows += rows;
      far_assignments += sum(far_in)[d];
    }
    for (std::int32_t d = 0; d < group_; ++d)
      far_[lanes + lane_[d]] += sum(far_out)[d] * (far_rows / far_assignments);
    const std::array links{prices_.near * soft_most(near_, squarings),
                           prices_.far * soft_most(far_, squarings) * lanes / group_};
    return prices_.compute * soft_most(sum(load), squarings) +
           (relayed_ ? links[0] + links[1] : soft_most(links, squarings));
  }

  void exchange(std::int32_t a, std::int32_t b) {
    const ExpertId from_a = holdings_.take(a);
    holdings_.put(a, holdings_.take(b));
    holdings_.put(b, from_a);
  }

  void try_swap(std::int32_t a, std::int32_t b, int squarings, double& now) {
    const SlotTable& table = holdings_.table;
    const std::array experts{table.experts[a], table.experts[b]};
    const auto clashes = [&](ExpertId expert, std::int32_t slot) {
      return expert != ExpertId::none &&
             std::ranges::count(holdings_.replicas[index(expert)], slot / table.slots()) > 0;
    };
    if (experts[0] == experts[1] || clashes(experts[0], b) || clashes(experts[1], a)) return;
    saved_ = sums_;
    for (const ExpertId expert : experts) deal(expert, -1);
    exchange(a, b);
    for (const ExpertId expert : experts) deal(expert, 1);
    if (const double then = estimate(squarings); then < now * (1 - 1e-9)) {
      now = then;
      return;
    }
    exchange(a, b);
    sums_.swap(saved_);
  }

  Holdings holdings_;
  const ReplicaRule& replica_;
  std::int32_t group_;
  bool relayed_;
  std::vector<double> rows_;
  Prices prices_;
  std::vector<std::int32_t> node_, lane_;  ///< by position
  std::vector<double> sums_, saved_;       ///< [sum, position]
  std::vector<double> near_, far_;
};

}  // namespace

SlotTable place_for_time(const Profile& profile, const SlotRule& rule, const Drift& drift,
                         const Topology& topology, const CostSpec& spec) {
  const std::vector<double> loads = profile.loads();
  // Compute and links alike grow with the busiest device.
  const auto seconds_of = [&](const SlotTable& table) {
    const double busiest = busiest_load(table, loads, rule.replica);
    const double growth =
        busiest > 0 ? expected_busiest(table, loads, drift, rule.replica) / busiest : 1;
    return growth * mean_seconds(profile, table, rule.replica, topology, spec);
  };
  SlotTable best = place_for_drift(loads, rule, drift);
  double least = seconds_of(best);
  // A smaller gain is more likely chance, and an even load is the safer bet for later batches.
  const auto consider = [&](const SlotTable& table) {
    if (const double seconds = seconds_of(table); seconds < 0.997 * least)
      least = seconds, best = table;
  };
  // Replicas are not free: their weights are read, and their gradients are summed.
  if (!rule.fill && rule.shelves.spare(spec.shape.experts) > 0) {
    SlotRule lean = rule;
    lean.shelves.replicas = false;
    consider(place_for_drift(loads, lean, drift));
  }
  consider(Search(profile, best, rule.replica, topology, spec).run(rule.islands));
  if (rule.islands == 1 && (!rule.fill || rule.shelves.spare(spec.shape.experts) == 0))
    consider(place_contiguous(spec.shape.experts, spec.ep_size));
  return best;
}

}  // namespace switchyard
