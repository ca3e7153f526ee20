#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"

namespace switchyard {

/// One message of an exchange.
struct Flow {
  DeviceId from{};
  DeviceId to{};
  std::int64_t amount = 0;  ///< rows, or bytes
  std::int64_t useful = 0;  ///< of which not padding
};

/// What nccl-tests calls the size: the most that any device sends or receives, itself included.
[[nodiscard]] double largest_buffer(std::span<const Flow> flows, std::int32_t devices);

/// Flows of which those between the same two devices travel as one message.
class FlowSet {
 public:
  void clear();
  void add(const Flow& flow);
  /// By sender, then receiver.
  [[nodiscard]] std::span<const Flow> merged();

 private:
  std::vector<Flow> flows_;
  std::size_t merged_ = 0;  ///< so many at the front are in order already
};

}  // namespace switchyard
