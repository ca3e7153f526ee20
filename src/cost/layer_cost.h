#pragma once

#include <array>
#include <map>
#include <vector>

#include "cost/compute_model.h"
#include "cost/error_budget.h"
#include "cost/transit.h"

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
    Estimate gradient_all_reduce;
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
  ErrorBudget budget;   ///< of the critical device's compute, and of the exchanges on their own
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
  /// The compute of all devices, and the longest of it.
  struct Computed {
    std::vector<Durations::Compute> devices;
    ErrorBudget longest;
  };

  /// `even` gives every device the mean load. `share` of the multiprocessors are free.
  [[nodiscard]] Computed compute(const Placement& placement, const LayerTraffic& traffic,
                                 double tokens, bool with_padding, bool even, double share) const;
  /// The multiprocessors that are left for the experts while chunks are moving.
  [[nodiscard]] double free_share() const;
  [[nodiscard]] Durations::Extras extras(std::int32_t layer, const Placement& placement,
                                         const std::vector<DegradedLink>& degraded);

  const Network& network_;
  const CostSpec& spec_;
  std::unique_ptr<ComputeModel> model_;

  /// What `extras` has worked out, for healthy links and for the latest degraded ones.
  struct Known {
    std::vector<DegradedLink> degraded;
    std::optional<Durations::Extras> common;
    std::map<std::int32_t, Estimate> copies_sum;  ///< by layer
  };
  std::array<Known, 2> known_;
};

}  // namespace switchyard
