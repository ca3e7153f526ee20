#pragma once

#include <cstdint>
#include <vector>

#include "network/exchange.h"
#include "placement/placement.h"
#include "routing/assignments.h"

namespace switchyard {

/// Rows between two devices. If they are the same device, the rows stay.
struct Message {
  DeviceId from{};
  DeviceId to{};
  std::int32_t rows = 0;
  std::int32_t assignments = 0;  ///< that the rows serve: fewer if padded, more if rows are shared

  friend bool operator==(const Message&, const Message&) = default;
};

/// Empty slots that the padded dispatch format sends all the same.
struct Padding {
  DeviceId device{};
  ExpertId expert{};
  std::int32_t rows = 0;
};

/// The assignments of one source that one expert keeps.
struct Served {
  ExpertId expert{};
  std::int32_t count = 0;
};

/// The dispatch of one source device's rows. The plans of all devices together are the layer's;
/// combine and backward follow them in reverse.
struct Plan {
  DeviceId source{};
  std::vector<DeviceId> destination;  ///< of each assignment that is kept
  std::vector<Served> served;
  std::vector<Padding> padding;
  std::vector<Message> deliveries;         ///< from the source to each destination, relays apart
  std::vector<std::vector<Message>> hops;  ///< what really moves, in order
};

/// Everything that one device's tokens go through in one layer, short of the tensors.
struct Routed {
  DeviceId device{};
  Assignments asked;
  Assignments kept;
  std::int64_t slots = 0;  ///< of one expert, in the scope that they are counted in; 0 if dropless
  std::int64_t capacity_tokens = 0;  ///< the S that they were counted for
  Plan plan;
};

/// Where a solver shares out an expert's tokens, those of its EP group stand in one line, source
/// after source, and each replica takes a stretch of that.
struct ReplicaTurns {
  std::span<const std::int64_t> before = {};  ///< by expert: the tokens of earlier sources
  std::span<const std::int64_t> ends = {};    ///< of the stretches, by expert and then by replica
};

/// Makes plans. Holds only scratch memory, so use one a thread.
class Planner {
 public:
  Planner(const Exchange& exchange, std::int32_t experts, std::int32_t ep_size);

  /// `padded_slots` is what the padded dispatch format sends to each expert.
  void plan(DeviceId source, const Assignments& kept, const Placement& placement,
            std::int32_t padded_slots, Plan& out, ReplicaTurns turns = {});

 private:
  void count_served(const Assignments& kept, Plan& out);
  void choose_destinations(const Assignments& kept, const Placement& placement,
                           std::int32_t padded_slots, ReplicaTurns solved, Plan& out);
  /// The messages that take rows from where they are after `begin` phases to after `end`.
  void list_messages(const Assignments& kept, const Placement& placement, const Plan& plan,
                     int begin, int end, std::vector<Message>& out);

  /// What has been counted for one receiving device.
  struct Arrivals {
    std::int32_t rows = 0;
    std::int32_t assignments = 0;
    std::int32_t last_token = -1;
  };

  Exchange exchange_;
  std::vector<std::int32_t> dealt_;  ///< by expert; all zero between calls
  std::vector<Arrivals> arrivals_;   ///< by device; all fresh between calls
  std::vector<DeviceId> bound_for_;  ///< for each receiver met, a destination beyond it
};

}  // namespace switchyard
