#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/blocks.h"
#include "topology/wiring.h"

namespace switchyard {
namespace {

/// Each member has a link up and a link down each dimension. A counter holds, in halves, how much
/// more its link carries than the one before it on its ring, so a way of any length is two entries.
/// A ring's counters go round three times, so that no way has to wrap.
class Torus final : public Wiring {
 public:
  explicit Torus(const Slice& slice)
      : members_(std::reduce(slice.sides.begin(), slice.sides.end(), 1, std::multiplies())) {
    for (std::int32_t i = 0, stride = 1; i < std::ssize(slice.sides); stride *= slice.sides[i++]) {
      const std::int32_t side = slice.sides[i];
      if (side == 1) continue;
      Axis& axis = axes_.emplace_back(Axis{side, stride, {}});
      for (std::int32_t offset = 1 - side; offset < side; ++offset) {
        const std::int32_t ahead = (offset + side) % side;
        const bool down = slice.wraps[i] ? 2 * ahead > side : offset < 0;
        axis.ways.push_back(
            {down ? 1 : 0, down ? side - ahead : ahead, slice.wraps[i] && 2 * ahead == side});
      }
    }
    for (std::int32_t member = 0; member < members_; ++member) {
      for (const Axis& axis : axes_) {
        places_.push_back({member / axis.stride % axis.side, member % axis.stride,
                           member / axis.stride / axis.side * axis.stride});
      }
    }
  }

  [[nodiscard]] std::int64_t links() const override { return 2 * std::ssize(axes_) * members_; }
  [[nodiscard]] std::int64_t counters() const override { return kLaps * links(); }

  /// Links are [axis, direction, ring, coordinate of the member that they leave].
  [[nodiscard]] std::array<std::int32_t, 2> ends(std::int64_t link) const override {
    const Axis& axis = axes_[link / members_ / 2];
    const auto ring = static_cast<std::int32_t>(link % members_ / axis.side);
    const auto member = [&](std::int64_t at) {
      return static_cast<std::int32_t>(
          ring % axis.stride + (ring / axis.stride * axis.side + at % axis.side) * axis.stride);
    };
    const std::int64_t at = link % members_;
    return {member(at), member(at + (link / members_ % 2 == 0 ? 1 : axis.side - 1))};
  }

  int walk(Hop hop, std::vector<LinkShare>& out) const override {
    return for_each_arc(hop, [&](Arc arc) {
      for (std::int32_t i = arc.first; i < arc.first + arc.length; ++i) {
        out.push_back({arc.ring + i % arc.side, static_cast<float>(arc.halves) / 2});
      }
    });
  }

  int count(Hop hop, Count count, Count* counters) const override {
    return for_each_arc(hop, [&](Arc arc) {
      Count* const first = counters + kLaps * arc.ring + arc.first;
      *first += count.times(arc.halves);
      first[arc.length] += count.times(-arc.halves);
    });
  }

  void spread(const Count* counters, Load* loads) const override {
    for (std::int64_t ring = 0; ring < links();) {
      const std::int32_t side = axes_[ring / members_ / 2].side;
      Count halves;
      for (std::int32_t i = 0; i < kLaps * side; ++i) {
        halves += counters[kLaps * ring + i];
        loads[ring + i % side] += halves.times(0.5);
      }
      ring += side;
    }
  }

 private:
  static constexpr std::int64_t kLaps = 3;

  struct Way {
    std::int32_t down, length;
    bool tied;
  };
  struct Axis {
    std::int32_t side, stride;
    std::vector<Way> ways;  ///< by the goal's coordinate less the start's, from 1 − side
  };
  /// A member on one axis. Its ring's number is `below` + `above`, from the axes before and after.
  struct Place {
    std::int32_t coordinate, below, above;
  };
  /// The links of one direction that leave `length` members of a ring, from `first` mod `side` up.
  struct Arc {
    std::int32_t ring;  ///< its first link
    std::int32_t side, first, length;
    std::int64_t halves;
  };

  template <class Visit>
  int for_each_arc(Hop hop, const Visit& visit) const {
    const Place* from = places_.data() + hop.from * axes_.size();
    const Place* to = places_.data() + hop.to * axes_.size();
    std::int32_t up_links = 0;
    int hops = 0;
    for (const Axis& axis : axes_) {
      // The axes before this one are at the goal already.
      const std::int32_t ring = up_links + (to->below + from->above) * axis.side;
      const Way way = axis.ways[to->coordinate - from->coordinate + axis.side - 1];
      const auto go = [&](std::int32_t down, std::int64_t halves) {
        visit(Arc{ring + down * members_, axis.side,
                  axis.side + from->coordinate + down * (1 - way.length), way.length, halves});
      };
      if (!way.tied) {
        go(way.down, 2);
      } else if (hop.choice == 0) {
        go(0, 1);
        go(1, 1);
      } else {
        go(static_cast<std::int32_t>(hop.choice >> (&axis - axes_.data() + 32) & 1), 2);
      }
      hops += way.length;
      up_links += 2 * members_;
      ++from;
      ++to;
    }
    return hops;
  }

  std::int32_t members_;
  std::vector<Axis> axes_;
  std::vector<Place> places_;  ///< [member, axis]
};

/// Calls visit(box) for each box of at least `members`, whose last side is no longer than needed.
template <class Visit>
void for_each_box(const std::vector<std::int32_t>& sides, std::int64_t members,
                  std::vector<std::int32_t>& box, const Visit& visit) {
  if (box.size() == sides.size()) {
    if (members == 1) visit(box);
    return;
  }
  const std::int32_t side = sides[box.size()];
  const std::int64_t shortest = box.size() + 1 == sides.size() ? members : 1;
  for (std::int64_t length = std::min<std::int64_t>(side, members); length >= shortest; --length) {
    box.push_back(static_cast<std::int32_t>(length));
    for_each_box(sides, divide_up(members, length), box, visit);
    box.pop_back();
  }
}

}  // namespace

Slice compact_slice(const std::vector<std::int32_t>& sides, std::int32_t members) {
  // 128 of 32 × 32 is then 16 × 8, as pods are cut, rather than 12 × 11.
  constexpr double kGapsCost = 1.25;
  Slice slice{sides, {}};
  std::tuple best(1e300, 0);
  std::vector<std::int32_t> box;
  for_each_box(sides, members, box, [&](const std::vector<std::int32_t>& found) {
    const std::int32_t size = std::reduce(found.begin(), found.end(), 1, std::multiplies());
    const std::tuple cost(
        std::reduce(found.begin(), found.end()) * (size == members ? 1 : kGapsCost), size);
    if (cost >= best) return;
    best = cost;
    slice.sides = found;
  });
  for (std::size_t i = 0; i < sides.size(); ++i) slice.wraps.push_back(slice.sides[i] == sides[i]);
  return slice;
}

Slice slice_of(const Tier& torus, std::int32_t members) {
  if (torus.cube == 0) return compact_slice(torus.extents, members);
  std::vector<std::int32_t> cubes = torus.extents;
  std::int32_t each = 1;
  for (std::int32_t& side : cubes) {
    side /= torus.cube;
    each *= torus.cube;
  }
  if (members < each)
    return {compact_slice(std::vector(cubes.size(), torus.cube), members).sides,
            std::vector(cubes.size(), false)};
  Slice slice = compact_slice(cubes, static_cast<std::int32_t>(divide_up(members, each)));
  for (std::int32_t& side : slice.sides) side *= torus.cube;
  slice.wraps.assign(cubes.size(), true);
  return slice;
}

std::unique_ptr<Wiring> torus_wiring(const Slice& slice) { return std::make_unique<Torus>(slice); }

}  // namespace switchyard
