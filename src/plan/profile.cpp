#include "plan/profile.h"

#include <numeric>

#include "core/blocks.h"
#include "core/numbers.h"

namespace switchyard {

std::int64_t Profile::words_for(std::int32_t ep_size, std::int32_t experts, Detail detail) {
  const std::int64_t sources = detail == Detail::loads ? 1 : ep_size;
  return 1 + ep_size + (sources + (detail == Detail::pairs ? experts : 0)) * experts;
}

Profile::Profile(std::int32_t ep_size, std::int32_t experts, Detail detail)
    : ep_size_(ep_size),
      experts_(experts),
      sources_(detail == Detail::loads ? 1 : ep_size),
      detail_(detail),
      first_row_(1 + ep_size),
      first_pair_(first_row_ + std::int64_t{sources_} * experts),
      words_(words_for(ep_size, experts, detail)) {}

void Profile::add(const Routed& routed) {
  constexpr std::int64_t kSampledTokens = 256;
  ++words_[0];
  for (const Message& delivery : routed.plan.deliveries)
    words_[1 + index(delivery.to) % ep_size_] += std::max(delivery.assignments, delivery.rows);
  std::int64_t* const rows = &words_[first_row_ + index(routed.device) % sources_];
  for (const Served& served : routed.plan.served)
    rows[index(served.expert) * sources_] += served.count;
  for (const Padding& padding : routed.plan.padding)
    rows[index(padding.expert) * sources_] += padding.rows;
  if (detail_ != Detail::pairs) return;

  const Assignments& kept = routed.kept;
  const std::int64_t stride = divide_up(kept.tokens, kSampledTokens) * kept.width;
  for (std::int64_t first = 0; first < kept.size(); first += stride) {
    for (std::int64_t a = first; a < first + kept.width; ++a) {
      for (std::int64_t b = first; b < first + kept.width && kept.state[a] == State::wanted; ++b) {
        if (kept.state[b] == State::wanted)
          ++words_[first_pair_ + index(kept.expert[a]) * experts_ + index(kept.expert[b])];
      }
    }
  }
}

std::vector<double> Profile::rows() const {
  std::vector<double> means(first_pair_ - first_row_);
  for (std::size_t i = 0; i < means.size(); ++i) {
    means[i] =
        static_cast<double>(words_[first_row_ + i]) * ep_size_ / static_cast<double>(words_[0]);
  }
  return means;
}

std::vector<double> Profile::loads() const {
  const std::vector<double> all = rows();
  std::vector<double> sums(experts_);
  for (std::size_t i = 0; i < all.size(); ++i) sums[i / sources_] += all[i];
  return sums;
}

double Profile::imbalance() const {
  const auto served = std::span(words_).subspan(1, ep_size_);
  return ratio(static_cast<double>(std::ranges::max(served)) * ep_size_,
               static_cast<double>(std::reduce(served.begin(), served.end())));
}

}  // namespace switchyard
