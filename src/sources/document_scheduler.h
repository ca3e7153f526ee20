#pragma once

// After EMO: a document that keeps to few experts need not cross the network, if it runs on the
// node that holds them. docs/reference/routers.md has the rule.

#include "comm/transport.h"
#include "config/settings.h"
#include "placement/placement.h"
#include "routing/assignments.h"

namespace switchyard {

/// Which of a batch's sequences each device has.
struct Arrangement {
  /// A sequence, by where it would be without a scheduler.
  struct Home {
    DeviceId device{};
    std::int32_t place = 0;
  };

  std::vector<std::vector<Home>> by_device;  ///< padding fills the room that is left
};

/// Moves whole sequences between the nodes of an EP group.
class DocumentScheduler {
 public:
  DocumentScheduler(const Settings& settings, std::int32_t node_size);

  /// Every sequence at home.
  [[nodiscard]] const Arrangement& plain() const { return plain_; }
  /// Counts one layer of a device's plain batch. Threads may count different devices at once.
  void observe(DeviceId device, const Assignments& asked, const Placement& placement);
  /// Collective. Uses up what the ranks have observed.
  [[nodiscard]] Arrangement arrange(Transport& transport);

 private:
  /// By node of its group: how many of its assignments an expert there could serve.
  [[nodiscard]] std::span<std::int64_t> affinity(Arrangement::Home home);
  void arrange_group(DeviceRange group, Arrangement& out);

  std::int32_t devices_, ep_size_, node_size_, length_, sequences_, nodes_;
  double imbalance_;
  Arrangement plain_;
  std::vector<std::int64_t> affinity_;
};

}  // namespace switchyard
