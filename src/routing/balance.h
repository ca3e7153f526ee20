#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "routing/assignments.h"

namespace switchyard {

/// What the unweighted auxiliary loss E·Σₑ fₑ·Pₑ needs from a set of devices. The sums are fixed
/// point, so adding the `words` of two sets is exact and their order does not matter.
class BalanceSums {
 public:
  explicit BalanceSums(std::int32_t experts);

  void clear();
  /// `score_sums` is each expert's score, normalised a token, summed over the real tokens.
  /// A device with no real token adds nothing.
  void add_device(const Assignments& asked, std::span<const double> score_sums);

  [[nodiscard]] std::span<std::int64_t> words() { return words_; }
  [[nodiscard]] std::span<const std::int64_t> words() const { return words_; }

  /// The mean over devices, each with its own f and P. NaN if no device was added.
  [[nodiscard]] double local() const;
  /// The same, with f from the counts of all devices.
  [[nodiscard]] double global() const;

  /// The mean over all ranks' devices of what the router's parts pay; NaN if none has a loss.
  double parts_loss = std::numeric_limits<double>::quiet_NaN();

 private:
  std::int32_t experts_;
  std::vector<std::int64_t> words_;  ///< devices, Σ local loss / E, counts[E], Σ P[E]
};

}  // namespace switchyard
