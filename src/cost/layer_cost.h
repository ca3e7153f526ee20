#pragma once

#include <array>
#include <map>
#include <vector>

#include "cost/roofline.h"
#include "cost/traffic.h"

namespace switchyard {

/// A step is played five times, each with one more cause of delay than the last. The differences
/// are its parts. Moving experts holds up all devices alike, and is added. The gradient
/// all-reduce is then taken out of `network`.
enum class Part : std::uint8_t {
  ideal,
  imbalance,
  network,
  padding,
  stragglers,
  gradients,
  moving
};
inline constexpr std::array<std::string_view, 7> kPartNames = {
    "ideal", "imbalance", "network", "padding", "stragglers", "gradients", "moving"};

/// How long each piece of a layer takes, before any waiting. An empty list stands for zeros.
struct Durations {
  /// Forward, on one device.
  struct Compute {
    double route = 0;
    double source_permute = 0;  ///< each way
    double expert_permute = 0;  ///< each way, a chunk
    double experts = 0;         ///< a chunk
    double shared = 0;

    [[nodiscard]] double total(std::int32_t chunks) const {
      return route + 2 * source_permute + chunks * (2 * expert_permute + experts) + shared;
    }
  };
  /// Exchanges beside the rows', which are the same in every step.
  struct Extras {
    std::vector<double> balance;        ///< by block of the balance scope
    std::vector<double> sizes, demand;  ///< by group
    double gradient_all_reduce = 0;
  };

  std::vector<Compute> compute;
  std::vector<std::array<std::vector<double>, 2>> transit;  ///< [phase][direction][device], a chunk
  Extras extras;
};

/// What holds a layer up most.
struct Critical {
  DeviceId device{};  ///< with the longest compute
  double device_seconds = 0;
  ExpertId expert = ExpertId::none;  ///< that device's busiest
  BusiestLink link;
};

struct LayerCost {
  std::vector<Peers> peers;  ///< by phase
  /// By `Part`. One whose cause is absent is left empty, and is the same as the one before.
  std::array<std::optional<Durations>, kPartNames.size()> parts;
  Critical critical;
  double slowdown = 1;  ///< of the slowest device's compute
  double moving = 0;    ///< seconds, before the step, to bring experts to their new devices
};

/// Turns a layer's traffic into durations.
class LayerCoster {
 public:
  LayerCoster(const Network& network, const CostSpec& spec);

  /// `traffic` is that of all devices.
  [[nodiscard]] LayerCost cost(Pass pass, const Placement& placement, LayerTraffic& traffic);
  /// When a layer's experts have moved.
  void forget_placement(std::int32_t layer) {
    for (Known& known : known_) known.copies_sum.erase(layer);
  }

 private:
  /// One device's rows, or the mean device's.
  struct Rows {
    double out = 0, in = 0, computed = 0, experts = 0;
  };

  [[nodiscard]] std::vector<Rows> rows_of(const Placement& placement, const LayerTraffic& traffic,
                                          bool with_padding) const;
  [[nodiscard]] Durations::Compute compute(const Rows& rows, double tokens) const;
  [[nodiscard]] std::vector<Durations::Compute> compute(const std::vector<Rows>& rows,
                                                        double tokens) const;
  [[nodiscard]] double row_bytes(Direction direction) const;
  [[nodiscard]] std::vector<double> transit(const HopTraffic& hop, std::span<const Flow> flows,
                                            Direction direction, bool with_padding,
                                            std::span<const DegradedLink> degraded,
                                            BusiestLink& busiest) const;
  /// Returns the busiest link.
  BusiestLink add_network(LayerTraffic& traffic, std::span<const HopTraffic> relayed,
                          bool with_padding, std::span<const DegradedLink> degraded,
                          Durations& into) const;
  [[nodiscard]] Durations::Extras extras(std::int32_t layer, const Placement& placement,
                                         const std::vector<DegradedLink>& degraded);

  const Network& network_;
  const CostSpec& spec_;
  Roofline roofline_;

  /// What `extras` has worked out, for healthy links and for the latest degraded ones.
  struct Known {
    std::vector<DegradedLink> degraded;
    std::optional<Durations::Extras> common;
    std::map<std::int32_t, double> copies_sum;  ///< by layer
  };
  std::array<Known, 2> known_;
};

}  // namespace switchyard
