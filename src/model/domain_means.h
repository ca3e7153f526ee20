#pragma once

#include "layer/execution_context.h"
#include "model/batch.h"

namespace switchyard {

/// Means over each domain's targets in one batch of all devices. All is collective.
class DomainMeans {
 public:
  DomainMeans(const ExecutionContext& exec, std::int32_t devices, const Text& text,
              std::int64_t domains);

  [[nodiscard]] std::span<const std::int64_t> targets() const { return targets_; }
  /// Of a value for each row; NaN for a domain without targets.
  [[nodiscard]] std::vector<double> operator()(std::span<const float> values) const;

 private:
  /// Negative for a row without a target.
  [[nodiscard]] std::int32_t domain_of(std::int64_t row) const;

  const ExecutionContext& exec_;
  std::int32_t devices_;
  const Text& text_;
  std::vector<std::int64_t> targets_;
};

}  // namespace switchyard
