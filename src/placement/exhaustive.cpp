#include "placement/exhaustive.h"

#include <numeric>

namespace switchyard {
namespace {

constexpr std::int64_t kMostBranches = 100'000;

/// Branch and bound: each expert in turn, the heaviest first, takes a set of devices.
class Exhaustion {
 public:
  Exhaustion(std::span<const double> loads, Shelves shelves, bool fill, SlotTable& best)
      : loads_(loads),
        fill_(fill),
        best_(best),
        limit_(kBetter * busiest_load(best, loads)),
        order_(loads.size()),
        rest_(loads.size() + 1),
        trial_{shelves.devices, std::vector(best.experts.size(), ExpertId::none)},
        bins_(shelves.devices, {0, shelves.slots}),
        slots_(shelves.slots) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(), [&](std::int32_t e) { return loads[e]; });
    for (std::size_t i = order_.size(); i-- > 0;) rest_[i] = rest_[i + 1] + loads[order_[i]];
    place(0, shelves.spare(static_cast<std::int32_t>(loads.size())));
  }

  [[nodiscard]] bool complete() const { return branches_ <= kMostBranches; }

 private:
  static constexpr double kBetter = 1 - 1e-12;

  struct Bin {
    double load;
    std::int32_t free;
    friend bool operator==(const Bin&, const Bin&) = default;
  };
  /// One expert's copies, on their way to devices.
  struct Turn {
    std::size_t number;
    double share;
    std::int32_t spare;       ///< left for later experts
    std::vector<bool> twins;  ///< by device: whether the one before it is just as full
  };

  void place(std::size_t number, std::int32_t spare) {
    double room = 0;
    for (const Bin& bin : bins_) {
      if (bin.load >= limit_) return;
      if (bin.free > 0) room += limit_ - bin.load;
    }
    if (number == order_.size()) {
      if (fill_ && spare > 0) return;
      best_ = trial_;
      limit_ = kBetter * std::ranges::max(bins_, {}, &Bin::load).load;
      return;
    }
    if (rest_[number] > room) return;
    Turn turn{number, 0, 0, std::vector<bool>(bins_.size())};
    for (std::size_t d = 1; d < bins_.size(); ++d) turn.twins[d] = bins_[d] == bins_[d - 1];
    for (std::int32_t copies = 1; copies <= std::min(trial_.devices, spare + 1); ++copies) {
      turn.share = loads_[order_[number]] / copies;
      turn.spare = spare + 1 - copies;
      choose(turn, 0, copies);
    }
  }

  void choose(const Turn& turn, std::int32_t first, std::int32_t copies) {
    if (++branches_ > kMostBranches) return;
    if (copies == 0) return place(turn.number + 1, turn.spare);
    for (std::int32_t d = first; d + copies <= trial_.devices; ++d) {
      const Bin before = bins_[d];
      if (before.free == 0 || before.load + turn.share >= limit_ || (d > first && turn.twins[d]))
        continue;
      ExpertId& slot = trial_.experts[(d + 1) * slots_ - before.free];
      slot = ExpertId{order_[turn.number]};
      bins_[d] = {before.load + turn.share, before.free - 1};
      choose(turn, d + 1, copies - 1);
      bins_[d] = before;
      slot = ExpertId::none;
    }
  }

  std::span<const double> loads_;
  bool fill_;
  SlotTable& best_;
  double limit_;
  std::vector<std::int32_t> order_;
  std::vector<double> rest_;  ///< the load from each place of the order on
  SlotTable trial_;
  std::vector<Bin> bins_;
  std::int32_t slots_;
  std::int64_t branches_ = 0;
};

}  // namespace

double least_busiest(std::span<const double> loads, Shelves shelves) {
  const auto experts = static_cast<std::int32_t>(loads.size());
  const std::int32_t spare = shelves.spare(experts);
  const std::vector<std::int32_t> copies = count_copies(loads, shelves.devices, spare);
  double heaviest = 0;
  for (std::int32_t e = 0; e < experts; ++e) heaviest = std::max(heaviest, loads[e] / copies[e]);

  // Without replicas, the heaviest has for company the lightest that fit nowhere else.
  std::vector sorted(loads.begin(), loads.end());
  std::ranges::sort(sorted);
  const std::int32_t company = experts - 1 - (shelves.devices - 1) * shelves.slots;
  if (spare == 0 && company > 0)
    heaviest = std::accumulate(sorted.begin(), sorted.begin() + company, heaviest);
  return std::max(heaviest, std::accumulate(sorted.begin(), sorted.end(), 0.0) / shelves.devices);
}

bool search_all(std::span<const double> loads, Shelves shelves, bool fill, SlotTable& table) {
  return shelves.devices * shelves.slots <= kMostSlots &&
         Exhaustion(loads, shelves, fill, table).complete();
}

}  // namespace switchyard
