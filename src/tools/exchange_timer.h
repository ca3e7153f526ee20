#pragma once

#include <span>
#include <vector>

#include "kernels/tensor.h"
#include "network/flows.h"
#include "run/job.h"

namespace switchyard {

/// Times exchanges of bytes over a job's real transport, between its hosts or between its GPUs.
class ExchangeTimer {
 public:
  /// Collective.
  ExchangeTimer(const Job& job, bool on_gpus, std::int32_t warm_ups, std::int32_t repeats);

  [[nodiscard]] std::string library() const { return transport_.library(); }

  /// Collective. Refuses an exchange that would not fit. A rank stands for the device of its
  /// number, and needs only the flows that it sends or receives.
  void check(std::span<const Flow> flows) const;
  /// Collective. For each repeat, the time from when all ranks have met until the last is done. A
  /// rank's bytes for itself are not copied.
  [[nodiscard]] std::vector<double> seconds(std::span<const Flow> flows);

 private:
  [[nodiscard]] bool is_own(const Flow& flow) const;

  const Job& job_;
  bool on_gpus_;
  std::int32_t warm_ups_, repeats_;
  Transport& transport_;
  std::unique_ptr<kernels::Backend> cpu_;
  kernels::Backend& backend_;
  kernels::Tensor buffer_;
};

}  // namespace switchyard
