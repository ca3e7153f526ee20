#include "network/flows.h"

#include <algorithm>
#include <tuple>

namespace switchyard {

double largest_buffer(std::span<const Flow> flows, std::int32_t devices) {
  std::vector<std::int64_t> sent(devices);
  std::vector<std::int64_t> received(devices);
  for (const Flow& flow : flows) {
    sent[index(flow.from)] += flow.amount;
    received[index(flow.to)] += flow.amount;
  }
  return static_cast<double>(std::max(std::ranges::max(sent), std::ranges::max(received)));
}

void FlowSet::clear() {
  flows_.clear();
  merged_ = 0;
}

void FlowSet::add(const Flow& flow) {
  flows_.push_back(flow);
  if (flows_.size() > 2 * merged_ + 65536) std::ignore = merged();
}

std::span<const Flow> FlowSet::merged() {
  if (merged_ == flows_.size()) return flows_;
  const auto pair = [](const Flow& f) { return std::int64_t{index(f.from)} << 32 | index(f.to); };
  const auto fresh = flows_.begin() + static_cast<std::ptrdiff_t>(merged_);
  std::ranges::sort(fresh, flows_.end(), {}, pair);
  std::ranges::inplace_merge(flows_, fresh, {}, pair);
  merged_ = 0;
  for (const Flow flow : flows_) {
    if (merged_ > 0 && pair(flows_[merged_ - 1]) == pair(flow)) {
      flows_[merged_ - 1].amount += flow.amount;
      flows_[merged_ - 1].useful += flow.useful;
    } else {
      flows_[merged_++] = flow;
    }
  }
  flows_.resize(merged_);
  return flows_;
}

}  // namespace switchyard
