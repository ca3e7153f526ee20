#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "topology/topology.h"

namespace switchyard {

/// The switch itself, as one end of a hop or a link.
inline constexpr std::int32_t kSwitch = -1;

/// A message's way between two members of one unit.
struct Hop {
  std::int32_t from = 0;
  std::int32_t to = 0;
  std::uint64_t choice = 0;  ///< picks one of several shortest ways; 0 splits the message evenly
};

/// What crosses a link. In integers it adds up to the same on any number of ranks.
template <class T>
struct Carried {
  T amount = 0;
  T messages = 0;

  Carried& operator+=(Carried other) {
    amount += other.amount;
    messages += other.messages;
    return *this;
  }
  template <class Factor>
  [[nodiscard]] Carried<Factor> times(Factor factor) const {
    return {static_cast<Factor>(amount) * factor, static_cast<Factor>(messages) * factor};
  }
};
using Count = Carried<std::int64_t>;
using Load = Carried<double>;

/// The part of a message that one link carries.
struct LinkShare {
  std::int32_t link;
  float share;
};

/// The directed links of one unit of a tier, and the ways over them. Millions of messages are first
/// counted, in whatever form suits the shape, and spread over the links once.
class Wiring {
 public:
  Wiring() = default;
  Wiring(const Wiring&) = delete;
  Wiring& operator=(const Wiring&) = delete;
  virtual ~Wiring() = default;

  [[nodiscard]] virtual std::int64_t links() const = 0;
  /// The members that a link leads from and to.
  [[nodiscard]] virtual std::array<std::int32_t, 2> ends(std::int64_t link) const = 0;
  /// Appends the links of a hop, and returns how many hops long the way is.
  virtual int walk(Hop hop, std::vector<LinkShare>& out) const = 0;

  [[nodiscard]] virtual std::int64_t counters() const { return links(); }
  /// Returns the same as `walk`.
  virtual int count(Hop hop, Count count, Count* counters) const = 0;
  /// `loads` start at zero.
  virtual void spread(const Count* counters, Load* loads) const {
    for (std::int64_t link = 0; link < links(); ++link) loads[link] = counters[link].times(1.0);
  }
};

/// A box of a torus's members, and which of its sides are rings.
struct Slice {
  std::vector<std::int32_t> sides;
  std::vector<bool> wraps;
};

/// The box that a job of so many members gets: the one with the shortest ways, or one that it fills
/// exactly if that is nearly as short. Only a side that spans the torus is a ring.
[[nodiscard]] Slice compact_slice(const std::vector<std::int32_t>& sides, std::int32_t members);
/// The same, but where the torus is made of cubes, a job of one or more gets whole cubes, and every
/// side is a ring.
[[nodiscard]] Slice slice_of(const Tier& torus, std::int32_t members);

/// A hop has `kSwitch` at one end.
[[nodiscard]] std::unique_ptr<Wiring> switch_wiring(std::int32_t members);
[[nodiscard]] std::unique_ptr<Wiring> mesh_wiring(std::int32_t members);
/// Routes one dimension after another, from the first, which varies fastest in member numbers.
[[nodiscard]] std::unique_ptr<Wiring> torus_wiring(const Slice& slice);
/// Routes along all shortest ways.
[[nodiscard]] std::unique_ptr<Wiring> graph_wiring(const Tier& tier);

}  // namespace switchyard
