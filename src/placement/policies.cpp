#include "placement/policies.h"

#include <algorithm>

#include "core/blocks.h"

namespace switchyard {
namespace {

SlotTable empty_table(std::int32_t experts, std::int32_t devices) {
  return {devices, std::vector(devices * divide_up(experts, devices), ExpertId::none)};
}

}  // namespace

std::int32_t default_ep_size(std::int32_t devices, std::int32_t experts) {
  return largest_divisor(devices, experts);
}

SlotTable place_contiguous(std::int32_t experts, std::int32_t devices) {
  SlotTable table = empty_table(experts, devices);
  const Blocks blocks{experts, devices};
  for (std::int32_t e = 0; e < experts; ++e) {
    const std::int32_t device = blocks.part_of(e);
    table.experts[device * table.slots() + e - blocks.first(device)] = ExpertId{e};
  }
  return table;
}

SlotTable place_round_robin(std::int32_t experts, std::int32_t devices) {
  SlotTable table = empty_table(experts, devices);
  for (std::int32_t e = 0; e < experts; ++e) {
    table.experts[e % devices * table.slots() + e / devices] = ExpertId{e};
  }
  return table;
}

SlotTable place_spread(std::int32_t experts, std::int32_t devices) {
  SlotTable table = empty_table(experts, devices);
  for (std::int64_t e = 0; e < experts; ++e) {
    const std::int64_t device = e * devices / experts;
    table.experts[device * table.slots() + e - divide_up(device * experts, devices)] = ExpertId(e);
  }
  return table;
}

SlotTable place_random(std::int32_t experts, std::int32_t devices, const RandomStream& stream) {
  SlotTable table = place_contiguous(experts, devices);
  const Shuffle shuffle(stream, experts);
  for (ExpertId& expert : table.experts) {
    if (expert != ExpertId::none) expert = ExpertId(shuffle(index(expert)));
  }
  return table;
}

}  // namespace switchyard
