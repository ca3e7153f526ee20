#include "plan/plan.h"

#include <utility>

#include "core/blocks.h"

namespace switchyard {

Planner::Planner(const Exchange& exchange, std::int32_t experts, std::int32_t ep_size)
    : exchange_(exchange), dealt_(experts), arrivals_(exchange.devices), bound_for_(ep_size + 1) {}

void Planner::count_served(const Assignments& kept, Plan& out) {
  // Without branches: which assignments were dropped is as good as random.
  std::int32_t* const count = dealt_.data();
  const ExpertId* const expert = kept.expert.data();
  const State* const state = kept.state.data();
  const std::int32_t size = kept.size();
  for (std::int32_t i = 0; i < size; ++i) {
    count[std::max(index(expert[i]), 0)] += std::int32_t{state[i] == State::wanted};
  }
  const auto experts = static_cast<std::int32_t>(dealt_.size());
  out.served.resize(std::min(size, experts) + 1);
  Served* next = out.served.data();
  for (std::int32_t i = 0; i < std::min(size, experts); ++i) {
    const std::int32_t e = experts <= size ? i : std::max(index(expert[i]), 0);
    *next = {ExpertId{e}, std::exchange(count[e], 0)};
    next += std::int32_t{next->count > 0};
  }
  out.served.resize(next - out.served.data());
}

void Planner::choose_destinations(const Assignments& kept, const Placement& placement,
                                  std::int32_t padded_slots, ReplicaTurns solved, Plan& out) {
  const DeviceRange devices = placement.group_of(out.source);
  const Placement::Group group = placement.group(out.source);
  const bool padded = exchange_.format == DispatchFormat::padded;
  out.destination.resize(kept.size());
  out.padding.clear();
  if (!padded && !placement.has_replicas()) {
    std::ranges::transform(kept.expert, out.destination.begin(), [=](ExpertId expert) {
      return devices[group.replicas(std::max(expert, ExpertId{0}))[0]];
    });
    return;
  }

  // A source deals an expert's rows to the replicas in turn. Each source starts at another one, so
  // that the odd rows do not all land on the first.
  const auto replicas_of = [&](ExpertId expert) {
    return nearest(group.replicas(expert), devices.first, out.source, placement.rule());
  };
  const auto replica = [&](ExpertId expert, std::int64_t row) {
    const auto replicas = replicas_of(expert);
    if (solved.ends.empty())
      return devices[replicas[(row + index(out.source)) % std::ssize(replicas)]];
    const auto ends =
        solved.ends.subspan(group.starts[index(expert)] - group.starts[0], replicas.size());
    return devices[replicas[std::ranges::upper_bound(ends, solved.before[index(expert)] + row) -
                            ends.begin()]];
  };
  for (std::int32_t i = 0; i < kept.size(); ++i) {
    if (kept.state[i] != State::wanted) continue;
    out.destination[i] = replica(kept.expert[i], dealt_[index(kept.expert[i])]++);
  }
  if (!padded) {
    for (const ExpertId expert : kept.expert) dealt_[std::max(index(expert), 0)] = 0;
    return;
  }
  out.padding.reserve(std::size_t(placement.slots_per_device()) * devices.count);
  for (std::int32_t e = 0; e < placement.experts(); ++e) {
    const std::int32_t full = std::exchange(dealt_[e], 0);
    const auto replicas = static_cast<std::int32_t>(replicas_of(ExpertId{e}).size());
    const Blocks turns{padded_slots - full, replicas};
    for (std::int32_t turn = 0; turn < replicas && turns.size(turn) > 0; ++turn) {
      out.padding.push_back({replica(ExpertId{e}, full + turn), ExpertId{e}, turns.size(turn)});
    }
  }
}

void Planner::list_messages(const Assignments& kept, const Placement& placement, const Plan& plan,
                            int begin, int end, std::vector<Message>& out) {
  const bool final = end == exchange_.hops();
  const auto receiver = [&](DeviceId destination) {
    return final ? destination : exchange_.stop(end, plan.source, destination);
  };
  std::size_t met = 0;
  // Notes each receiver once, without a branch: whether it is new is as good as random.
  const auto arrivals_for = [&, arrivals = arrivals_.data(),
                             bound_for = bound_for_.data()](DeviceId destination) -> Arrivals& {
    Arrivals& counted = arrivals[index(receiver(destination))];
    bound_for[met] = destination;
    met += counted.rows == 0 ? 1 : 0;
    return counted;
  };

  const bool shared = exchange_.format == DispatchFormat::per_device;
  const bool by_count = !shared && !placement.has_replicas();
  const DeviceRange devices = placement.group_of(plan.source);
  const Placement::Group group = placement.group(plan.source);
  for (const Served& served : std::span(plan.served).first(by_count ? plan.served.size() : 0)) {
    Arrivals& counted = arrivals_for(devices[group.replicas(served.expert)[0]]);
    counted.rows += served.count;
    counted.assignments += served.count;
  }
  for (std::int32_t token = 0, i = 0; token < kept.tokens && !by_count; ++token) {
    for (const std::int32_t last = i + kept.width; i < last; ++i) {
      if (kept.state[i] != State::wanted) continue;
      Arrivals& counted = arrivals_for(plan.destination[i]);
      counted.rows += shared && counted.last_token == token ? 0 : 1;
      counted.assignments += 1;
      counted.last_token = token;
    }
  }
  for (const Padding& padding : plan.padding) arrivals_for(padding.device).rows += padding.rows;

  out.resize(met);
  for (std::size_t m = 0; m < met; ++m) {
    const DeviceId to = receiver(bound_for_[m]);
    const Arrivals counted = std::exchange(arrivals_[index(to)], {});
    out[m] = {exchange_.stop(begin, plan.source, bound_for_[m]), to, counted.rows,
              counted.assignments};
  }
}

void Planner::plan(DeviceId source, const Assignments& kept, const Placement& placement,
                   std::int32_t padded_slots, Plan& out, ReplicaTurns turns) {
  out.source = source;
  count_served(kept, out);
  choose_destinations(kept, placement, padded_slots, turns, out);

  const int hops = exchange_.hops();
  const std::int32_t most = exchange_.format == DispatchFormat::padded
                                ? placement.ep_size()
                                : std::min(placement.ep_size(), kept.size());
  out.deliveries.reserve(most);
  list_messages(kept, placement, out, 0, hops, out.deliveries);
  out.hops.resize(hops);
  for (int hop = 0; hop < hops; ++hop) {
    out.hops[hop].reserve(most);
    if (hops == 1) {
      out.hops[hop] = out.deliveries;
    } else {
      list_messages(kept, placement, out, hop, hop + 1, out.hops[hop]);
    }
  }
}

}  // namespace switchyard
