#include "cost/spec.h"

namespace switchyard {

double CostSpec::row_bytes(Direction direction) const {
  if (direction == Direction::back)
    return static_cast<double>(switchyard::row_bytes(combine_precision, shape.routed_width()));
  // Rows sorted by expert need only their counts. A shared row carries its token's choices.
  return static_cast<double>(
      switchyard::row_bytes(dispatch_precision, shape.routed_width()) +
      (exchange.format == DispatchFormat::per_device ? kChoiceBytes * top_k : 0));
}

ExchangeScope CostSpec::scope_on(const Network& network) const {
  const std::int32_t node = network.node_size();
  const bool spans = network.devices() > node && node % ep_size != 0;
  return {spans ? Reach::network : Reach::node, ep_size, shape.experts};
}

}  // namespace switchyard
