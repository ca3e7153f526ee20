#pragma once

#include <mutex>
#include <optional>

#include "kernels/threads.h"
#include "plan/plan.h"
#include "routers/device_tokens.h"
#include "routers/gate_rule.h"

namespace switchyard {

/// All that decides what a router's parts do.
struct PartsSpec {
  GateRule gate;
  std::uint64_t seed = 0;
  std::int32_t outputs = 1;  ///< of the scorer
  kernels::Dtype dtype = kernels::Dtype::fp32;
  RouterSite site;
  double loss_weight = 0;  ///< of one device's loss in the objective; 0 if nothing learns
};

/// Runs one layer's selector, losses and state on the host, and refuses what they get wrong.
/// Plain top-k has no parts: it is one kernel with the scorer.
class RouterParts {
 public:
  explicit RouterParts(PartsSpec spec);

  [[nodiscard]] bool empty() const { return parts_.empty(); }

  /// Fills `asked` of the devices. Threads that have back ends of their own may do this at once,
  /// for different devices.
  void choose(kernels::Backend& backend, kernels::Threads threads, const ScoredRows& scored,
              std::span<Routed> devices);
  /// Collective, once all devices have chosen. Sums their counts, and returns their mean loss, or
  /// NaN if no part has one.
  double settle(Pass pass, Transport& transport, kernels::Threads threads);
  /// After `settle` in training: [row, expert], weighted. Empty if no part has a loss.
  [[nodiscard]] std::span<const float> gradient() const { return gradient_; }
  void end_step();

  [[nodiscard]] const RouterMemory& memory() const { return memory_; }
  /// Keeps what `earlier` lacks. Refuses a state of another size than its part has now.
  void remember(const RouterMemory& earlier);
  [[nodiscard]] std::vector<float>& bias() { return memory_.bias; }

 private:
  struct Running {
    RouterPart part;
    std::optional<ScopeSums> sums = {};
  };

  [[nodiscard]] kernels::Threads usable(kernels::Threads threads) const;
  [[nodiscard]] std::span<float> state_of(const RouterPart& part, std::int32_t unit);
  [[nodiscard]] RouterInput shown_to(const Running& running, RouterInput in);
  /// Fills the scores and, if `ranks`, gives each token its best experts.
  void score(kernels::Backend& backend, std::span<DeviceTokens> all, bool adjusted,
             bool ranks) const;
  void adjust(DeviceTokens& own);
  void select(DeviceTokens& own);
  void count(const DeviceTokens& own);
  /// `gradient` is of its rows, or empty.
  void pay(const DeviceTokens& own, std::span<float> gradient);

  PartsSpec spec_;
  std::vector<Running> parts_;
  bool adjusts_ = false, selects_ = false, pays_ = false, counts_ = false;
  RouterMemory memory_;
  std::vector<double> losses_;  ///< by device
  std::mutex mutex_;
  std::map<std::int32_t, DeviceTokens> unsettled_;  ///< by device: their losses are still to come
  std::vector<float> gradient_;
};

}  // namespace switchyard
