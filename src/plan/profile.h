#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace switchyard {

/// What a placement needs to know of one layer's routing, over some batches and all groups. The
/// counts are integers, so adding the `words` of two sets of devices is exact.
class Profile {
 public:
  enum class Detail : std::uint8_t {
    loads,
    sources,  ///< also where each expert's rows come from
    pairs,    ///< also which experts share their tokens
  };
  /// The most entries that a table by source or by pair may have.
  static constexpr std::int64_t kMostEntries = 1 << 20;

  Profile(std::int32_t ep_size, std::int32_t experts, Detail detail);
  [[nodiscard]] static std::int64_t words_for(std::int32_t ep_size, std::int32_t experts,
                                              Detail detail);

  void add(const Routed& routed);
  [[nodiscard]] std::span<std::int64_t> words() { return words_; }

  [[nodiscard]] Detail detail() const { return detail_; }
  /// The rows of each expert, as a mean over batches and groups.
  [[nodiscard]] std::vector<double> loads() const;
  /// The same as [expert, position in the group].
  [[nodiscard]] std::vector<double> rows() const;
  /// The busiest position over the mean, under the placement that the plans followed.
  [[nodiscard]] double imbalance() const;
  /// How many of a sample of the tokens went to both experts, which may be the same.
  [[nodiscard]] double together(ExpertId a, ExpertId b) const {
    return static_cast<double>(words_[first_pair_ + index(a) * experts_ + index(b)]);
  }

 private:
  std::int32_t ep_size_, experts_, sources_;
  Detail detail_;
  std::int64_t first_row_, first_pair_;
  std::vector<std::int64_t> words_;  ///< batches of a device, loads by position, rows, pairs
};

}  // namespace switchyard
