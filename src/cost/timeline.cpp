#include "cost/timeline.h"

#include <algorithm>
#include <utility>

namespace switchyard {

/// Moves every device's clock through one layer, and books the time if there are `seconds`.
class Timeline::Player {
 public:
  Player(const CostSpec& spec, const std::vector<Peers>& peers, const Durations& durations,
         std::vector<double>& now, std::span<double> seconds)
      : spec_(spec), peers_(peers), durations_(durations), now_(now), seconds_(seconds) {}

  void forward() {
    compute(Activity::route, &Compute::route, 1);
    barrier(Activity::balance, spec_.balance_scope, durations_.extras.balance);
    barrier(Activity::demand, spec_.ep_size, durations_.extras.demand);
    barrier(Activity::sizes, spec_.ep_size, durations_.extras.sizes);
    visit_experts({Activity::permute, Activity::dispatch, Activity::experts, Activity::combine}, 1);
    compute(Activity::shared, &Compute::shared, 1);
  }

  void backward() {
    compute(Activity::backward_shared, &Compute::shared, 2);
    visit_experts({Activity::backward_permute, Activity::backward_combine,
                   Activity::backward_experts, Activity::backward_dispatch},
                  2);
    compute(Activity::backward_route, &Compute::route, 2);
  }

  void sum_gradients() {
    if (durations_.extras.gradient_all_reduce == 0) return;
    barrier(Activity::gradient_all_reduce, spec_.exchange.devices,
            {&durations_.extras.gradient_all_reduce, 1});
  }

 private:
  using Compute = Durations::Compute;
  struct Trip {
    Activity permute, out, experts, back;
  };

  void book(std::size_t device, Activity activity, double time) {
    if (seconds_.empty()) return;
    seconds_[device * kActivityNames.size() + static_cast<int>(activity)] += time;
  }

  void compute(Activity activity, double Compute::* piece, double times) {
    for (std::size_t d = 0; d < now_.size(); ++d) {
      const double time = times * durations_.compute[d].*piece;
      now_[d] += time;
      book(d, activity, time);
    }
  }

  /// A collective of each block of devices, which starts when the block's last one arrives.
  void barrier(Activity activity, std::size_t block, std::span<const double> by_block) {
    for (std::size_t b = 0; b < by_block.size(); ++b) {
      const std::size_t end = std::min(now_.size(), (b + 1) * block);
      const double start = std::ranges::max(std::span(now_).first(end).subspan(b * block));
      for (std::size_t d = b * block; d < end; ++d) {
        book(d, Activity::wait, start - now_[d]);
        book(d, activity, by_block[b]);
        now_[d] = start + by_block[b];
      }
    }
  }

  /// Moves one chunk, phase by phase. `clock` is the devices' network stream.
  void exchange(Direction direction, std::vector<double>& clock,
                std::vector<double>& moving) const {
    for (std::size_t i = 0; i < peers_.size(); ++i) {
      const std::size_t hop = direction == Direction::out ? i : peers_.size() - 1 - i;
      clock = when_senders_are_ready(peers_[hop], direction, clock);
      if (durations_.transit.empty()) continue;
      const std::vector<double>& transit = durations_.transit[hop][static_cast<int>(direction)];
      for (std::size_t d = 0; d < clock.size(); ++d) {
        clock[d] += transit[d];
        moving[d] += transit[d];
      }
    }
  }

  /// Rows go out, through the experts, and back. A device computes one chunk while its network
  /// stream moves others: first all of them out, then all back.
  void visit_experts(Trip trip, double passes) {
    compute(trip.permute, &Compute::source_permute, 1);
    const std::int32_t chunks = spec_.rule.chunks;
    const auto work = [&](std::size_t d) {
      return passes * durations_.compute[d].experts + 2 * durations_.compute[d].expert_permute;
    };
    std::vector<double> stream = now_;
    std::vector<double> out(now_.size());
    std::vector<double> back(now_.size());
    std::vector<std::vector<double>> computed;
    for (std::int32_t chunk = 0; chunk < chunks; ++chunk) {
      exchange(Direction::out, stream, out);
      std::vector<double> done = chunk == 0 ? now_ : computed.back();
      for (std::size_t d = 0; d < done.size(); ++d)
        done[d] = std::max(done[d], stream[d]) + work(d);
      computed.push_back(std::move(done));
    }
    for (const std::vector<double>& done : computed) {
      std::ranges::transform(stream, done, stream.begin(), std::ranges::max);
      exchange(Direction::back, stream, back);
    }

    // Transfers are booked as far as compute does not hide them, and the rest is waiting.
    for (std::size_t d = 0; d < now_.size() && !seconds_.empty(); ++d) {
      const double exposed = std::max(0.0, stream[d] - now_[d] - chunks * work(d));
      const double moving = out[d] + back[d];
      const double rounding = 1e-12 * stream[d];
      const double shown = exposed + rounding >= moving ? 1 : exposed / moving;
      book(d, trip.permute, 2 * chunks * durations_.compute[d].expert_permute);
      book(d, trip.experts, chunks * passes * durations_.compute[d].experts);
      book(d, trip.out, shown * out[d]);
      book(d, trip.back, shown * back[d]);
      if (exposed > moving + rounding) book(d, Activity::wait, exposed - moving);
    }
    now_ = std::move(stream);
    compute(trip.permute, &Compute::source_permute, 1);
  }

  const CostSpec& spec_;
  const std::vector<Peers>& peers_;
  const Durations& durations_;
  std::vector<double>& now_;
  std::span<double> seconds_;
};

Timeline::Timeline(const CostSpec& spec, Report report) : spec_(spec), report_(std::move(report)) {}

template <class Play>
void Timeline::for_each_part(Played& layer, const Play& play) {
  // Every layer of a step has the same parts.
  for (std::size_t part = 0; part < clocks_.size(); ++part) {
    const std::optional<Durations>& durations = layer.cost.parts[part];
    if (!durations) continue;
    const bool last = std::ranges::none_of(std::span(layer.cost.parts).subspan(part + 1),
                                           &std::optional<Durations>::has_value);
    clocks_[part].resize(spec_.exchange.devices);
    play(Player(spec_, layer.cost.peers, *durations, clocks_[part],
                last ? layer.seconds : std::span<double>()));
  }
}

void Timeline::forward(LayerCost layer) {
  Played played{std::move(layer),
                std::vector<double>(kActivityNames.size() * spec_.exchange.devices)};
  moving_ += played.cost.moving;
  for (std::size_t at = 0; at < played.seconds.size(); at += kActivityNames.size())
    played.seconds[at + static_cast<int>(Activity::move_experts)] = played.cost.moving;
  for_each_part(played, [](Player player) { player.forward(); });
  if (spec_.backward) {
    waiting_.push_back(std::move(played));
  } else {
    report_(layers_, played.seconds);
  }
  ++layers_;
}

std::array<double, kPartNames.size()> Timeline::finish(bool last_batch) {
  for (auto layer = waiting_.rbegin(); layer != waiting_.rend(); ++layer) {
    for_each_part(*layer, [](Player player) { player.backward(); });
  }
  for (std::int32_t layer = 0; layer < std::ssize(waiting_); ++layer) {
    if (last_batch) for_each_part(waiting_[layer], [](Player player) { player.sum_gradients(); });
    report_(layer, waiting_[layer].seconds);
  }

  std::array<double, kPartNames.size()> ends{};
  for (std::size_t part = 0; part < ends.size(); ++part) {
    ends[part] = clocks_[part].empty() ? ends[part - 1] : std::ranges::max(clocks_[part]);
    clocks_[part].clear();
  }
  // No part is negative. Idle experts can make a skewed load faster than an even one, and the fluid
  // model has its tolerance.
  std::array<double, kPartNames.size()> parts{};
  for (std::size_t part = ends.size() - 1; part > 0; --part) {
    if (ends[part - 1] > ends[part] * (1 - 1e-12)) ends[part - 1] = ends[part];
    parts[part] = ends[part] - ends[part - 1];
  }
  parts[0] = ends[0];
  parts[static_cast<int>(Part::moving)] = std::exchange(moving_, 0);
  layers_ = 0;
  waiting_.clear();
  return parts;
}

}  // namespace switchyard
