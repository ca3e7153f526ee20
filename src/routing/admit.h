#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/random.h"
#include "routing/assignments.h"
#include "routing/capacity.h"
#include "routing/weights.h"

namespace switchyard {

/// A number of one source's assignments in one pool: asked for, or granted.
struct PoolCount {
  std::int32_t pool = 0;
  std::int32_t count = 0;
};

/// What one source may keep.
struct Quota {
  std::int64_t slots = 0;                 ///< scope `source`: at each expert, for each token group
  std::span<const PoolCount> granted;     ///< pooled scopes: in each pool that it asked of
  std::span<const std::int32_t> pool_of;  ///< pooled scopes: each expert's pool
};

/// Decides which of a device's assignments fit. Holds only scratch memory, so use one a thread; the
/// same arguments give the same drops anywhere.
class Admitter {
 public:
  Admitter(const Capacity& capacity, Weighting weighting, std::int32_t pools,
           std::int32_t reroute_rounds, std::int32_t most_assignments);

  /// The wanted assignments in each pool, for the pools that have any.
  void count_demand(const Assignments& asked, std::span<const std::int32_t> pool_of,
                    std::vector<PoolCount>& demand);

  /// `kept` is `asked` with what does not fit dropped or rerouted. `stream` is for the priority.
  void admit(const Assignments& asked, const Quota& quota, RandomStream stream, Assignments& kept);

 private:
  /// Lists the wanted assignments of some tokens in `order_`, those to be served first in front.
  void rank(const Assignments& asked, std::int32_t first, std::int32_t tokens,
            RandomStream& stream);
  /// The usual case, which needs no list.
  void serve_by_choice(std::int32_t first, std::int32_t tokens, std::int32_t slots,
                       Assignments& kept);
  void reroute(const Assignments& asked, std::int32_t slots, Assignments& kept);

  Capacity capacity_;
  Weighting weighting_;
  std::int32_t reroute_rounds_;
  std::vector<std::int32_t> used_;  ///< by pool; all zero between calls
  std::vector<std::int32_t> order_;
  std::vector<std::int32_t> token_order_;
  std::vector<float> weight_;
  std::vector<std::int32_t> spares_tried_;  ///< by token
};

}  // namespace switchyard
