#include "routing/admit.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace switchyard {
namespace {

State outcome(bool fits) {
  constexpr State kOutcomes[] = {State::dropped, State::wanted};  // a branch would be mispredicted
  return kOutcomes[int{fits}];
}

}  // namespace

Admitter::Admitter(const Capacity& capacity, Weighting weighting, std::int32_t pools,
                   std::int32_t reroute_rounds, std::int32_t most_assignments)
    : capacity_(capacity),
      weighting_(weighting),
      reroute_rounds_(reroute_rounds),
      used_(pools),
      order_(most_assignments),
      token_order_(most_assignments),
      weight_(most_assignments),
      spares_tried_(reroute_rounds > 0 ? most_assignments : 0) {}

void Admitter::count_demand(const Assignments& asked, std::span<const std::int32_t> pool_of,
                            std::vector<PoolCount>& demand) {
  demand.clear();
  demand.reserve(std::min<std::size_t>(asked.size(), used_.size()));
  for (std::int32_t i = 0; i < asked.size(); ++i) {
    if (asked.state[i] != State::wanted) continue;
    const std::int32_t pool = pool_of[index(asked.expert[i])];
    if (used_[pool]++ == 0) demand.push_back({pool, 0});
  }
  for (PoolCount& entry : demand) entry.count = std::exchange(used_[entry.pool], 0);
}

void Admitter::rank(const Assignments& asked, std::int32_t first, std::int32_t tokens,
                    RandomStream& stream) {
  const std::int32_t k = asked.width;
  const Priority priority = capacity_.priority;
  order_.resize(std::size_t(tokens) * k);
  std::int32_t* end = order_.data();
  const auto list = [&, state = asked.state.data()](std::int32_t i) {
    *end = i;
    end += state[i] == State::wanted ? 1 : 0;
  };
  const auto heaviest_first = [&](std::int32_t a, std::int32_t b) {
    return weight_[a] != weight_[b] ? weight_[a] > weight_[b] : a < b;
  };

  if (priority == Priority::choice || priority == Priority::batch) {
    // A token stands for its best choice, which is its first.
    token_order_.resize(tokens);
    for (std::int32_t t = 0; t < tokens; ++t) token_order_[t] = (first + t) * k;
    if (priority == Priority::batch) std::ranges::sort(token_order_, heaviest_first);
    for (std::int32_t choice = 0; choice < k; ++choice) {
      for (const std::int32_t best : token_order_) list(best + choice);
    }
  } else {
    for (std::int32_t i = first * k; i < (first + tokens) * k; ++i) list(i);
  }
  order_.resize(end - order_.data());

  if (priority == Priority::weight) std::ranges::sort(order_, heaviest_first);
  if (priority == Priority::random) {
    for (std::size_t n = order_.size(); n > 1; --n)
      std::swap(order_[n - 1], order_[stream.below(n)]);
  }
}

void Admitter::reroute(const Assignments& asked, std::int32_t slots, Assignments& kept) {
  for (std::int32_t round = 0; round < reroute_rounds_; ++round) {
    for (const std::int32_t i : order_) {
      const std::int32_t token = i / asked.width;
      if (kept.state[i] != State::dropped || spares_tried_[token] == asked.spares) continue;
      const std::size_t spare = std::size_t(token) * asked.spares + spares_tried_[token]++;
      if (std::int32_t& used = used_[index(asked.spare_expert[spare])]; used < slots) {
        ++used;
        kept.expert[i] = asked.spare_expert[spare];
        kept.score[i] = asked.spare_score[spare];
        kept.state[i] = State::wanted;
      }
    }
  }
}

void Admitter::serve_by_choice(std::int32_t first, std::int32_t tokens, std::int32_t slots,
                               Assignments& kept) {
  std::int32_t* const used = used_.data();
  const ExpertId* const expert = kept.expert.data();
  State* const state = kept.state.data();
  const std::int32_t k = kept.width;
  for (std::int32_t choice = 0; choice < k; ++choice) {
    for (std::int32_t i = first * k + choice; i < (first + tokens) * k; i += k) {
      if (state[i] == State::wanted) state[i] = outcome(used[index(expert[i])]++ < slots);
    }
  }
  std::ranges::fill(used_, 0);
}

void Admitter::admit(const Assignments& asked, const Quota& quota, RandomStream stream,
                     Assignments& kept) {
  kept.tokens = asked.tokens;
  kept.width = asked.width;
  kept.real = asked.real;
  kept.constant_scores = asked.constant_scores;
  kept.expert = asked.expert;
  kept.score = asked.score;
  kept.state = asked.state;
  if (capacity_.dropless()) return;

  if (capacity_.priority == Priority::weight || capacity_.priority == Priority::batch) {
    // Nothing is dropped yet, so weights that are normalised afterwards rank as scored.
    const bool before = weighting_.normalize == Normalize::before;
    weight_.resize(asked.size());
    weigh(asked, {before ? Normalize::before : Normalize::none, 1}, weight_);
  }
  if (asked.spares > 0) spares_tried_.assign(asked.tokens, 0);

  // A pool starts below zero by what was granted, so that one test serves every scope.
  const auto slots = static_cast<std::int32_t>(
      capacity_.pooled() ? 0 : std::min<std::int64_t>(quota.slots, asked.size()));
  for (const PoolCount& grant : quota.granted) used_[grant.pool] = -grant.count;
  const auto pool = [pool_of = quota.pool_of](ExpertId expert) {
    return pool_of.empty() ? index(expert) : pool_of[index(expert)];
  };

  const std::int32_t group = asked.tokens / capacity_.token_groups(asked.tokens);
  std::int32_t* const used = used_.data();
  const ExpertId* const expert = kept.expert.data();
  State* const state = kept.state.data();
  for (std::int32_t first = 0; first < asked.tokens; first += group) {
    if (capacity_.priority == Priority::choice && asked.spares == 0 && !capacity_.pooled() &&
        group * asked.width >= std::ssize(used_)) {
      serve_by_choice(first, group, slots, kept);
      continue;
    }
    rank(asked, first, group, stream);
    for (const std::int32_t i : order_) state[i] = outcome(used[pool(expert[i])]++ < slots);
    if (asked.spares > 0) {
      reroute(asked, slots, kept);
      for (const std::int32_t i : order_) used[pool(asked.expert[i])] = 0;
    }
    if (order_.size() > used_.size()) {
      std::ranges::fill(used_, 0);
    } else {
      for (const std::int32_t i : order_) used[pool(expert[i])] = 0;
    }
  }
}

}  // namespace switchyard
