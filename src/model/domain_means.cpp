#include "model/domain_means.h"

#include "core/numbers.h"

namespace switchyard {

DomainMeans::DomainMeans(const ExecutionContext& exec, std::int32_t devices, const Text& text,
                         std::int64_t domains)
    : exec_(exec), devices_(devices), text_(text), targets_(domains) {
  for (std::int64_t row = 0; row < text.rows(); ++row) {
    if (domain_of(row) >= 0) ++targets_[domain_of(row)];
  }
  exec.transport.sum(targets_);
}

std::int32_t DomainMeans::domain_of(std::int64_t row) const {
  return text_.targets[row] == Text::kNoTarget
             ? -1
             : text_.documents.domain[text_.documents.of_row[row]];
}

std::vector<double> DomainMeans::operator()(std::span<const float> values) const {
  // Devices add up in their order, whichever ranks they are on.
  const std::size_t domains = targets_.size();
  const DeviceRange own = exec_.devices();
  std::vector<double> sums(devices_ * domains);
  for (std::int64_t row = 0; row < text_.rows(); ++row) {
    const std::int64_t device = index(own.first) + row / (text_.rows() / own.count);
    if (domain_of(row) >= 0) sums[device * domains + domain_of(row)] += values[row];
  }
  fill_in(exec_.transport, sums);
  std::vector<double> means(domains);
  for (std::size_t i = 0; i < sums.size(); ++i) means[i % domains] += sums[i];
  for (std::size_t d = 0; d < domains; ++d)
    means[d] = ratio(means[d], static_cast<double>(targets_[d]));
  return means;
}

}  // namespace switchyard
