#include "placement/packing.h"

#include <numeric>
#include <queue>

namespace switchyard {
namespace {

/// Swaps that the search may weigh, for each slot and in all.
constexpr std::int64_t kWorkASlot = 30'000;
constexpr std::int64_t kMostWork = 200'000'000;

/// The least first; ties go to the lowest number.
using Queue = std::priority_queue<std::pair<double, std::int32_t>,
                                  std::vector<std::pair<double, std::int32_t>>, std::greater<>>;

std::int32_t any_below(RandomStream& stream, std::int64_t n) {
  return static_cast<std::int32_t>(stream.next() * static_cast<std::uint64_t>(n) >> 32);
}

}  // namespace

std::vector<std::int32_t> count_copies(std::span<const double> loads, std::int32_t devices,
                                       std::int32_t spare) {
  std::vector<std::int32_t> copies(loads.size(), 1);
  Queue heaviest;
  for (std::int32_t e = 0; e < std::ssize(loads); ++e) heaviest.emplace(-loads[e], e);
  for (; spare > 0; --spare) {
    const std::int32_t e = heaviest.top().second;
    heaviest.pop();
    if (++copies[e] < devices) heaviest.emplace(-loads[e] / copies[e], e);
  }
  return copies;
}

Packing::Packing(std::span<const double> loads, Shelves shelves)
    : loads_(loads),
      shelves_(shelves),
      copies_(count_copies(loads, shelves.devices,
                           shelves.spare(static_cast<std::int32_t>(loads.size())))),
      expert_(std::size_t(shelves.devices) * shelves.slots),
      share_(expert_.size()),
      total_(shelves.devices) {
  repack();
}

Packing::Packing(std::span<const double> loads, Shelves shelves, const SlotTable& earlier,
                 bool recount)
    : Packing(loads, shelves) {
  std::vector<std::int32_t> own(loads.size());
  for (const ExpertId expert : earlier.experts) {
    if (expert != ExpertId::none)
      own[index(expert)] = std::min(own[index(expert)] + 1, shelves.devices);
  }
  if (!recount && std::ranges::min(own) > 0 &&
      std::reduce(own.begin(), own.end()) == std::reduce(copies_.begin(), copies_.end()))
    copies_ = own;
  std::vector<std::int32_t> missing = copies_;
  std::ranges::fill(expert_, kEmpty);
  for (std::int32_t slot = 0; slot < std::ssize(earlier.experts); ++slot) {
    const std::int32_t e = index(earlier.experts[slot]);
    const std::int32_t device = slot / earlier.slots();
    const std::int32_t free = find(device, kEmpty);
    if (e == kEmpty || missing[e] == 0 || free < 0 || find(device, e) >= 0) continue;
    expert_[free] = e;
    --missing[e];
  }
  pack(missing);
}

std::int32_t Packing::busiest_device() const {
  return static_cast<std::int32_t>(std::ranges::max_element(total_) - total_.begin());
}

std::int32_t Packing::find(std::int32_t device, std::int32_t expert) const {
  for (std::int32_t slot = device * shelves_.slots; slot < (device + 1) * shelves_.slots; ++slot) {
    if (expert_[slot] == expert) return slot;
  }
  return -1;
}

bool Packing::can_swap(std::int32_t a, std::int32_t b) const {
  const auto can_go = [&](std::int32_t from, std::int32_t to) {
    const std::int32_t e = expert_[from];
    return e == kEmpty || copies_[e] == 1 || find(device_of(to), e) < 0;
  };
  return can_go(a, b) && can_go(b, a);
}

void Packing::swap(std::int32_t a, std::int32_t b) {
  const double moved = share_[a] - share_[b];
  total_[device_of(a)] -= moved;
  total_[device_of(b)] += moved;
  std::swap(share_[a], share_[b]);
  std::swap(expert_[a], expert_[b]);
}

void Packing::weigh() {
  for (std::int32_t device = 0, slot = 0; device < shelves_.devices; ++device) {
    total_[device] = 0;
    for (const std::int32_t end = slot + shelves_.slots; slot < end; ++slot) {
      const std::int32_t e = expert_[slot];
      share_[slot] = e == kEmpty ? 0 : loads_[e] / copies_[e];
      total_[device] += share_[slot];
    }
  }
}

void Packing::repack() {
  std::ranges::fill(expert_, kEmpty);
  pack(copies_);
}

void Packing::pack(std::span<const std::int32_t> missing) {
  weigh();
  std::vector<std::pair<double, std::int32_t>> order;
  for (std::int32_t e = 0; e < std::ssize(missing); ++e) {
    if (missing[e] > 0) order.emplace_back(-loads_[e] / copies_[e], e);
  }
  std::ranges::sort(order);
  Queue lightest;
  std::vector<std::int32_t> taken(shelves_.devices);  // out of the queue
  std::iota(taken.begin(), taken.end(), 0);
  for (const auto& [minus_share, e] : order) {
    for (const std::int32_t device : taken) {
      if (find(device, kEmpty) >= 0) lightest.emplace(total_[device], device);
    }
    taken.clear();
    for (std::int32_t left = missing[e]; left > 0;) {
      std::int32_t slot = -1;
      if (!lightest.empty()) {
        const std::int32_t device = taken.emplace_back(lightest.top().second);
        lightest.pop();
        if (copies_[e] > 1 && find(device, e) >= 0) continue;
        slot = find(device, kEmpty);
      } else {
        // Each device with room has this expert already, so a full one passes it another.
        const auto room =
            static_cast<std::int32_t>(std::ranges::find(expert_, kEmpty) - expert_.begin());
        for (slot = 0; find(device_of(slot), e) >= 0 || !can_swap(slot, room);) ++slot;
        swap(slot, room);
      }
      expert_[slot] = e;
      share_[slot] = -minus_share;
      total_[device_of(slot)] -= minus_share;
      --left;
    }
  }
}

std::int64_t Packing::descend(double target, std::int64_t most_work) {
  const std::int32_t slots = shelves_.slots;
  std::int64_t work = 0;
  while (work < most_work) {
    const std::int32_t top = busiest_device();
    if (total_[top] <= target) break;
    work += std::int64_t{size()} * (slots + 4);
    // A swap lowers the busier of its two devices by the lesser of what moves and what gap is left.
    double gain = 1e-9 * total_[top];
    std::int32_t from = -1;
    std::int32_t to = -1;
    for (std::int32_t other = 0; other < shelves_.devices; ++other) {
      const double gap = total_[top] - total_[other];
      for (std::int32_t a = top * slots; a < (top + 1) * slots && gap > 2 * gain; ++a) {
        for (std::int32_t b = other * slots; b < (other + 1) * slots; ++b) {
          const double moved = share_[a] - share_[b];
          if (const double own = std::min(moved, gap - moved); own > gain && can_swap(a, b))
            gain = own, from = a, to = b;
        }
      }
    }
    if (from < 0) break;
    swap(from, to);
  }
  return work;
}

void Packing::move_replica(RandomStream& stream) {
  const std::int32_t top = busiest_device();
  const auto any_slot = [&](bool of_top) {
    return of_top ? top * shelves_.slots + any_below(stream, shelves_.slots)
                  : any_below(stream, size());
  };
  for (std::int32_t tries = 0; tries < size(); ++tries) {
    const std::int32_t slot = any_slot(stream.next() % 4 == 0);
    if (expert_[slot] == kEmpty || copies_[expert_[slot]] == 1) continue;
    const std::int32_t e = expert_[any_slot(stream.next() % 2 == 0)];
    if (e == kEmpty || find(device_of(slot), e) >= 0) continue;
    --copies_[expert_[slot]];
    ++copies_[expert_[slot] = e];
    return weigh();
  }
}

void Packing::shake(RandomStream& stream) {
  std::int32_t a = busiest_device() * shelves_.slots + any_below(stream, shelves_.slots);
  for (int swaps = 0; swaps < 2; ++swaps, a = any_below(stream, size())) {
    if (const std::int32_t b = any_below(stream, size()); can_swap(a, b)) swap(a, b);
  }
}

void Packing::improve(double target, bool gently) {
  const std::int64_t budget = std::min(kMostWork, kWorkASlot * size());
  const bool replicated = std::ranges::max(copies_) > 1;
  std::int64_t work = descend(target, budget);
  RandomStream stream(0, Purpose::placement);
  Packing current = *this;
  Packing trial = current;
  while (work < budget && busiest() > target) {
    trial = current;
    const std::uint32_t kind = replicated ? stream.next() % 4 : 0;
    if (kind == 0) trial.shake(stream);
    for (std::uint32_t moves = kind == 0 ? 0 : 1 + stream.next() % 2; moves > 0; --moves)
      trial.move_replica(stream);
    // With few slots a device, new counts call for a long chain of swaps.
    const bool afresh = kind > 1 && !gently && shelves_.slots <= 3;
    if (afresh) trial.repack();
    work += (afresh ? 80 : 6) * std::int64_t{size()} + 100 + trial.descend(target, budget - work);
    // It may wander a little above the best, and less as the work runs out.
    const double left = 1 - static_cast<double>(work) / static_cast<double>(budget);
    if (trial.busiest() <= busiest() + 0.15 * left * (busiest() - target) ||
        trial.busiest() <= current.busiest())
      current = trial;
    if (current.busiest() < busiest() * (1 - 1e-9)) *this = current;
  }
  weigh();
}

SlotTable Packing::table() const {
  SlotTable table{shelves_.devices, std::vector<ExpertId>(expert_.size())};
  std::ranges::transform(expert_, table.experts.begin(), [](auto e) { return ExpertId{e}; });
  return table;
}

}  // namespace switchyard
