#include "network/trust.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/functions.h"
#include "core/text.h"

namespace switchyard {
namespace {

// Assumed spreads: of each doubling of the ranks or the bytes beyond what was measured, of a
// machine that a library was never measured on, and below a time that nothing was fitted to.
constexpr double kExchangeDoubling = 0.07;
constexpr double kOtherMachine = 0.2;
constexpr double kBelowUnfitted = 0.1;
/// How far off an undetermined constant may be.
constexpr double kShareDoubt = 1.25, kDoubt = 3;

/// The ways in which a prediction goes beyond its measurements.
struct Gaps {
  std::vector<std::string> reasons;
  Spread spread;

  void add(std::string reason, double more) {
    reasons.push_back(std::move(reason));
    spread = spread.with(more);
  }

  /// `slack` allows for sizes that are counted a little differently.
  void add_size(const std::string& fitted, double least, double most, double size, double slack) {
    const double doublings =
        doublings_beyond(slack * most, size) + doublings_beyond(slack * size, least);
    if (doublings == 0) return;
    const std::string sizes =
        format_bytes(least) + (most > least ? " to " + format_bytes(most) : "");
    add(fmt::format("{} {} a rank, not {}", fitted, sizes, format_bytes(size)),
        kExchangeDoubling * doublings);
  }
};

Gaps gaps_in(const Topology& topology, const Calibration& fit, const Extent& extent) {
  Gaps gaps;
  if (extent.send) gaps.add("it was fitted on all-to-alls, and no send", kOtherMachine);
  // The runs on either side in rank count must both have such a size.
  std::int32_t below = 0;
  std::int32_t above = kMaxDevices + 1;
  for (const Calibration::Run& run : fit.runs) {
    if (run.ranks <= extent.ranks) below = std::max(below, run.ranks);
    if (run.ranks >= extent.ranks) above = std::min(above, run.ranks);
  }
  if (below == 0 || above > kMaxDevices) {
    gaps.add(fmt::format("it was fitted on {} {}, not {}", below == 0 ? "at least" : "up to",
                         counted(below == 0 ? above : below, "rank"), with_commas(extent.ranks)),
             kExchangeDoubling * (below == 0 ? doublings_beyond(extent.ranks, above)
                                             : doublings_beyond(below, extent.ranks)));
  }
  for (const std::int32_t neighbour : {below, above}) {
    double least = 1e300;
    double most = 0;
    for (const Calibration::Run& run : fit.runs) {
      if (run.ranks != neighbour) continue;
      least = std::min(least, run.least.value);
      most = std::max(most, run.most.value);
    }
    if (most == 0) continue;
    const std::size_t before = gaps.reasons.size();
    // nccl-tests rounds its sizes down a little.
    gaps.add_size(fmt::format("at {} it was fitted on", counted(neighbour, "rank")), least, most,
                  extent.bytes, 1.01);
    if (gaps.reasons.size() > before) break;
  }
  if (extent.outermost > 0) {
    const std::string& tier = topology.tiers[extent.outermost - 1].name;
    if (std::ranges::count(fit.tiers, tier) == 0)
      gaps.add("no measurement was limited by the tier " + tier, kOtherMachine);
  }
  return gaps;
}

/// Null if nothing of that kind was measured.
const Evidence* evidence_for(const std::optional<Library>& library, const Extent& extent) {
  if (!library) return nullptr;
  const Library::Calibration& fit = library->calibration;
  const Evidence& found =
      (extent.rings ? fit.collectives : fit.exchanges)[static_cast<int>(extent.reach())];
  return found.ranks > 0 ? &found : nullptr;
}

Gaps gaps_in(const Topology& topology, const Library& library, const Evidence& evidence,
             const Extent& extent) {
  Gaps gaps;
  const std::string fitted =
      fmt::format("{} was fitted {}on", library.name,
                  extent.reach() == Reach::node ? "inside a node " : "across nodes ");
  if (extent.ranks > evidence.ranks) {
    gaps.add(fmt::format("{} up to {}, not {}", fitted, counted(evidence.ranks, "rank"),
                         with_commas(extent.ranks)),
             kExchangeDoubling * doublings_beyond(evidence.ranks, extent.ranks));
  }
  gaps.add_size(fitted, evidence.least.value, evidence.most.value, extent.bytes, 2);
  if (evidence.nodes > 0 && extent.nodes > 0 && extent.nodes != evidence.nodes) {
    gaps.add(fmt::format("{} {} alone, not {}", fitted, counted(evidence.nodes, "node"),
                         with_commas(extent.nodes)),
             kOtherMachine);
  }
  if (extent.send && !evidence.sends) gaps.add(fitted + " all-to-alls, and no send", kOtherMachine);
  if (std::ranges::count(evidence.machines, topology.name) == 0) {
    gaps.add(
        fmt::format("{} {}, not on {}", fitted, joined(evidence.machines, ", "), topology.name),
        kOtherMachine);
  }
  return gaps;
}

Basis basis_in_words(const Topology& topology, const std::optional<Library>& library,
                     const Extent& extent) {
  const auto of = [](const Gaps& gaps, const std::string& otherwise) -> Basis {
    if (gaps.reasons.empty()) return {"calibrated", otherwise};
    return {"extrapolated", joined(gaps.reasons, "; ")};
  };
  if (const Evidence* evidence = evidence_for(library, extent); library && evidence != nullptr) {
    return of(gaps_in(topology, *library, *evidence, extent),
              fmt::format("{} was fitted on {} of such sizes", library->name,
                          extent.rings ? "collectives" : "even exchanges"));
  }
  if (library) {
    return {"data sheet",
            fmt::format("the library {} has not been fitted to such measurements", library->name)};
  }
  if (!topology.calibration)
    return {"data sheet", "the topology has not been fitted to measurements"};
  if (extent.rings) return {"extrapolated", "the topology was fitted on all-to-alls alone"};
  return of(gaps_in(topology, *topology.calibration, extent),
            fmt::format("fitted on even exchanges of such sizes, with a median error of {:.1f}%",
                        100 * topology.calibration->median_error));
}

/// How far `seconds` moves as each of the `undetermined` constants does.
Spread doubt_in(std::span<const Constant> constants, std::span<const std::string> undetermined,
                const std::function<double()>& seconds) {
  Spread all;
  const double usual = seconds();
  for (const Constant& constant : constants) {
    if (std::ranges::count(undetermined, constant.key) == 0 || *constant.value == 0) continue;
    const bool share = constant.kind == Constant::Kind::share;
    const double value = *constant.value;
    Spread own;
    for (const double other : {share ? value / kShareDoubt : value / kDoubt,
                               share ? std::min(1.0, value * kShareDoubt) : value * kDoubt}) {
      *constant.value = other;
      const double change = logarithm(seconds() / usual);
      own = {std::max(own.below, -change), std::max(own.above, change)};
    }
    *constant.value = value;
    all = all.with(own);
  }
  return all;
}

using SecondsUnder = std::function<double(const Topology&, const std::optional<Library>&)>;

Spread calibrated_spread(Topology topology, const Calibration& fit, const Extent& extent,
                         const ExchangePattern& pattern) {
  // Files that record no spread have only the error on the fitted points, which flatters.
  const double usual = fit.spread > 0 ? fit.spread : std::max(0.1, 4 * fit.median_error);
  struct Times {
    double latency, message_cost, ramp;
  };
  std::vector<Times> times;
  times.reserve(topology.tiers.size());
  for (const Tier& tier : topology.tiers)
    times.push_back({tier.latency.count(), tier.message_cost.count(), tier.ramp.count()});
  std::vector<Constant> constants;
  for (std::size_t t = 0; t < times.size(); ++t) {
    using enum Constant::Kind;
    const std::string& name = topology.tiers[t].name;
    constants.insert(constants.end(), {{name + ".efficiency", share, &topology.tiers[t].efficiency},
                                       {name + ".latency", time, &times[t].latency},
                                       {name + ".message_cost", time, &times[t].message_cost},
                                       {name + ".ramp", time, &times[t].ramp}});
  }
  const auto seconds = [&] {
    double later = 0;  // a pattern holds its latencies as numbers, so their change is added
    for (std::size_t t = 0; t < times.size(); ++t) {
      Tier& tier = topology.tiers[t];
      tier.message_cost = Seconds(times[t].message_cost);
      tier.ramp = Seconds(times[t].ramp);
      if (t + 1 == extent.outermost) later = times[t].latency - tier.latency.count();
    }
    return pattern.seconds(topology, {}) + later * static_cast<double>(pattern.legs.size());
  };
  const Gaps gaps = gaps_in(topology, fit, extent);
  // Among the measurements, the other constants make up for an undetermined one.
  if (gaps.reasons.empty()) return Spread::even(usual);
  return gaps.spread.with(usual).with(doubt_in(constants, fit.undetermined, seconds));
}

Spread library_spread(const Topology& topology, std::optional<Library> library,
                      const Extent& extent, double seconds, const SecondsUnder& seconds_under) {
  if (const Evidence* evidence = evidence_for(library, extent); library && evidence != nullptr) {
    const Gaps gaps = gaps_in(topology, *library, *evidence, extent);
    const double large = std::min(1.0, doublings_beyond(kLargeBytes, extent.bytes));
    const double usual = evidence->spread + large * (evidence->large_spread - evidence->spread);
    if (gaps.reasons.empty()) return Spread::even(usual);
    return gaps.spread.with(usual).with(doubt_in(library->constants(),
                                                 library->calibration.undetermined,
                                                 [&] { return seconds_under(topology, library); }));
  }
  // Link arithmetic is near a lower bound, so the range reaches up past what NCCL would take.
  const double with_nccl = seconds_under(topology, shipped_library("nccl"));
  Library bare;
  bare.overlap = true;
  bare.latencies = 0;
  bare.collectives = {.latencies = 0};
  const double to_wire = logarithm(seconds / seconds_under(topology, bare));
  return {std::clamp(to_wire, 0.0, kBelowUnfitted),
          std::max(0.0, logarithm(with_nccl / seconds)) + kOtherMachine};
}

}  // namespace

std::size_t outermost_of(std::span<const double> tier_bytes) {
  std::size_t outermost = tier_bytes.size() - 1;
  while (outermost > 0 && tier_bytes[outermost] == 0) --outermost;
  return outermost;
}

Basis basis_of(const Topology& topology, const std::optional<Library>& library,
               const Extent& extent) {
  Basis basis = basis_in_words(topology, library, extent);
  if (extent.outermost > 1 && topology.tiers[extent.outermost - 1].shape == Shape::full_mesh) {
    basis.reason += fmt::format(
        "; messages take the direct {} link, so with adaptive routing, which also "
        "takes detours, a few groups can be far faster",
        topology.tiers[extent.outermost - 1].name);
  }
  return basis;
}

Extent ExchangePattern::extent() const {
  Extent found{.ranks = scope.ranks, .bytes = bytes, .send = send};
  for (const HopLoad& hop : legs.front().hops) {
    for (std::size_t t = 0; t < hop.busiest.size(); ++t) {
      if (hop.busiest[t].amount > 0) found.outermost = std::max(found.outermost, t + 1);
    }
  }
  return found;
}

double ExchangePattern::seconds(const Topology& topology,
                                const std::optional<Library>& library) const {
  const ExchangeCost cost(topology, library, scope);
  double sum = 0;
  for (const Leg& leg : legs) sum += cost.seconds(leg);
  return sum;
}

Estimate ExchangePattern::estimate(const Topology& topology,
                                   const std::optional<Library>& library) const {
  const double time = seconds(topology, library);
  if (time == 0) return {};
  const Spread if_even = !library && topology.calibration
                             ? calibrated_spread(topology, *topology.calibration, extent(), *this)
                             : library_spread(topology, library, extent(), time,
                                              std::bind_front(&ExchangePattern::seconds, this));
  // Only even exchanges were measured, and a hot link may lose more to congestion.
  constexpr double kStillEven = 1.25;
  return {time, if_even.with(Spread{0, kExchangeDoubling * doublings_beyond(kStillEven, skew)})};
}

Extent extent_of(const RingLoad& load) {
  std::vector<double> tier_bytes = {0};
  tier_bytes.insert(tier_bytes.end(), load.busiest.begin(), load.busiest.end());
  return {load.members, load.bytes, outermost_of(tier_bytes), true, load.nodes};
}

Spread spread_of(const Topology& topology, const std::optional<Library>& library,
                 const RingLoad& load, Collective collective, double seconds) {
  if (seconds == 0) return {};
  const auto under = [&](const Topology& machine, const std::optional<Library>& other) {
    return load.seconds(machine, other && other->collectives ? *other->collectives : RingCosts{},
                        collective);
  };
  const Spread spread = library_spread(topology, library, extent_of(load), seconds, under);
  if (library) return spread;
  // Without a library the tiers take turns, where NCCL's rings use them at once.
  const double faster = logarithm(seconds / under(topology, shipped_library("nccl")));
  return {spread.below + std::max(0.0, faster), spread.above};
}

}  // namespace switchyard
