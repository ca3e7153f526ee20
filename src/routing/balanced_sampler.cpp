#include <numeric>

#include "core/blocks.h"
#include "core/random.h"
#include "routing/assignments.h"
#include "routing/samplers.h"

namespace switchyard {
namespace {

/// Deals 0 … size − 1 in hands, so that all come equally often. It is shuffled anew whenever a hand
/// ends with its last card, so no hand has a card twice.
class Deck {
 public:
  Deck(std::uint64_t seed, Pass pass, std::int32_t number, std::int32_t size, std::int32_t hand)
      : seed_(seed + (std::uint64_t(number) << 40)),
        pass_(pass),
        run_(std::lcm<std::int64_t>(size, hand)),
        cards_(size) {}

  [[nodiscard]] std::int32_t card(std::int64_t dealt) {
    if (dealt < first_ || dealt >= first_ + run_) shuffle(dealt / run_);
    return cards_[static_cast<std::uint32_t>(dealt - first_) % cards_.size()];
  }

 private:
  void shuffle(std::int64_t run) {
    first_ = run * run_;
    RandomStream stream(seed_, Purpose::sampler, pass_, run);
    for (std::size_t i = 0; i < cards_.size(); ++i) {
      const std::size_t other = std::uint64_t{stream.next()} * (i + 1) >> 32;
      cards_[i] = cards_[other];
      cards_[other] = static_cast<std::int32_t>(i);
    }
  }

  std::uint64_t seed_;
  Pass pass_;
  std::int64_t run_;  ///< cards between two shuffles
  std::int64_t first_ = -run_;
  std::vector<std::int32_t> cards_;
};

/// A token is dealt its expert groups, and then equally many experts from each group's own deck.
class BalancedSampler final : public Source {
 public:
  BalancedSampler(const SamplerSettings& settings, std::int32_t width)
      : settings_(settings), width_(width) {}

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const std::int32_t k = width_;
    if (k != out.width) out.reset(out.tokens, k);
    GroupLimit limit{settings_.limit.groups, largest_divisor(k, settings_.limit.kept)};
    if (!settings_.limit.binds(k) || k / limit.kept > settings_.experts / limit.groups) limit = {};
    const std::int32_t size = settings_.experts / limit.groups;
    const std::int32_t each = k / limit.kept;
    Deck groups(settings_.seed, pass, 0, limit.groups, limit.kept);
    std::vector<Deck> decks;
    decks.reserve(limit.groups);
    for (std::int32_t g = 0; g < limit.groups; ++g)
      decks.emplace_back(settings_.seed, pass, g + 1, size, each);

    ExpertId* next = out.expert.data();
    const std::int64_t hands = std::int64_t{out.tokens} * limit.kept;
    for (std::int64_t hand = index(device) * hands; hand < (index(device) + 1) * hands; ++hand) {
      const std::int32_t group = limit.groups == 1 ? 0 : groups.card(hand);
      const std::int64_t dealt = hand / limit.groups * each;
      for (std::int32_t j = 0; j < each; ++j)
        *next++ = ExpertId{group * size + decks[group].card(dealt + j)};
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(k));
  }

 private:
  SamplerSettings settings_;
  std::int32_t width_;
};

}  // namespace

std::unique_ptr<Source> balanced_sampler(const SamplerSettings& settings, std::int32_t width) {
  return std::make_unique<BalancedSampler>(settings, width);
}

}  // namespace switchyard
