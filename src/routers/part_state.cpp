#include "routers/part_state.h"

#include <algorithm>

namespace switchyard {

RouterMemory::State for_units(RouterMemory::State state, std::int32_t units) {
  if (std::ssize(state) == units) return state;
  std::vector<float> mean(state.front().size());
  for (std::size_t i = 0; i < mean.size(); ++i) {
    double sum = 0;
    for (const std::vector<float>& unit : state) sum += unit[i];
    mean[i] = static_cast<float>(sum / static_cast<double>(state.size()));
  }
  state.assign(units, mean);
  return state;
}

ScopeSums::ScopeSums(RouterSite site, StateScope scope, std::size_t size)
    : unit_(site.devices_in(scope)),
      row_(size + 1),
      by_device_(site.devices * row_),
      by_unit_(site.units_of(scope) * row_) {}

std::span<double> ScopeSums::counts_of(DeviceId device) {
  const auto row = std::span(by_device_).subspan(index(device) * row_, row_);
  std::ranges::fill(row, 0);
  row.back() = 1;
  return row.first(row_ - 1);
}

void ScopeSums::gather(Pass pass, Transport& transport) {
  fill_in(transport, by_device_);
  if (pass.micro_batch == 0) std::ranges::fill(by_unit_, 0);
  for (std::size_t i = 0; i < by_device_.size(); ++i)
    by_unit_[i / row_ / unit_ * row_ + i % row_] += std::exchange(by_device_[i], 0);
}

RouterStep ScopeSums::of_unit(std::int64_t unit) const {
  const auto row = std::span(by_unit_).subspan(unit * row_, row_);
  return {nullptr, row.first(row_ - 1), static_cast<std::int64_t>(row.back())};
}

}  // namespace switchyard
