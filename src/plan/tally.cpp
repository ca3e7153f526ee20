#include "plan/tally.h"

#include <algorithm>

namespace switchyard {

Tally::Tally(const Topology& topology, std::int32_t devices, std::int32_t experts)
    : topology_(&topology), starts_{kTotals} {
  const auto tiers = static_cast<std::int32_t>(topology.tiers.size()) + 1;
  for (const std::int32_t size : {tiers, experts, experts, devices, devices, devices, devices}) {
    starts_.push_back(starts_.back() + size);
  }
  words_.resize(starts_.back());
}

void Tally::clear() { std::ranges::fill(words_, 0); }

void Tally::add_assignments(const Routed& routed) {
  const Assignments& after = routed.kept;
  const std::int32_t size = after.size();
  const State* const was = routed.asked.state.data();
  const State* const is = after.state.data();
  const ExpertId* const expert = routed.asked.expert.data();
  std::int64_t* const demand_of = demand().data();
  for (std::int32_t i = 0; i < size; ++i) {
    demand_of[std::max(index(expert[i]), 0)] += std::int64_t{was[i] == State::wanted};
  }
  std::int32_t moved = 0;
  std::int32_t lost = 0;
  std::int32_t identities = 0;
  for (std::int32_t i = 0; i < size; ++i) {
    moved += std::int32_t{after.expert[i] != expert[i]};
    lost += std::int32_t{is[i] == State::dropped};
    identities += std::int32_t{is[i] == State::identity};
  }
  std::int32_t served_tokens = 0;
  const auto count_tokens = [&](auto k) {
    for (std::int32_t token = 0; token < size / k; ++token) {
      std::int32_t any = 0;
      for (std::int32_t j = 0; j < k; ++j) any |= std::int32_t{is_served(is[token * k + j])};
      served_tokens += any;
    }
  };
  const std::int32_t real = after.real_tokens(0, after.tokens);
  with_top_k(after.width, count_tokens);
  for (const Served& served : routed.plan.served) kept()[index(served.expert)] += served.count;
  words_[tokens] += real;
  words_[unserved] += real - served_tokens;
  words_[zero_choices] += identities;
  words_[rerouted] += moved;
  dropped()[index(routed.device)] += lost;
  if (routed.capacity_tokens > 0) {
    words_[active_devices] += 1;
    words_[slots] += routed.slots;
    words_[capacity_tokens] += routed.capacity_tokens;
  }
}

void Tally::add(const Routed& routed, DispatchFormat format) {
  add_assignments(routed);
  const auto by_tier = tier_rows();
  const auto load_of = load();
  const auto sent_by = sent();
  const auto received_by = received();
  for (const Message& delivery : routed.plan.deliveries) {
    load_of[index(delivery.to)] += delivery.assignments;
    if (delivery.to == delivery.from) by_tier[0] += delivery.rows;
  }
  const Surroundings around(*topology_, routed.device);
  for (const auto& hop : routed.plan.hops) {
    for (const Message& message : hop) {
      if (message.to == message.from) continue;
      by_tier[message.from == routed.device ? around.distance(message.to)
                                            : topology_->distance(message.from, message.to)] +=
          message.rows;
      sent_by[index(message.from)] += message.rows;
      received_by[index(message.to)] += message.rows;
      words_[moved_choices] += message.assignments;
      if (format == DispatchFormat::padded)
        words_[padding_rows] += message.rows - message.assignments;
    }
  }
}

}  // namespace switchyard
