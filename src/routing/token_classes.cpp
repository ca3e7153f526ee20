#include "routing/token_classes.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

namespace switchyard {
namespace {

constexpr std::int32_t kClasses = 32;

/// k-means, on rows that have a 1 for each expert that a token chose.
class Centres {
 public:
  Centres(const Assignments& asked, std::int32_t experts) : asked_(asked), by_expert_(experts) {}

  [[nodiscard]] std::span<const ExpertId> choices(std::int64_t token) const {
    return std::span(asked_.expert).subspan(token * asked_.width, asked_.width);
  }

  /// Moves each centre to the mean of its tokens. One that has none is never the nearest again.
  void move(std::span<const std::int32_t> tokens, std::span<const std::int32_t> classes) {
    std::ranges::fill(by_expert_, Row{});
    sizes_ = {};
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      ++sizes_[classes[i]];
      for (const ExpertId e : choices(tokens[i])) {
        if (index(e) >= 0) ++by_expert_[index(e)][classes[i]];
      }
    }
    for (std::int32_t c = 0; c < kClasses; ++c) {
      start_[c] = sizes_[c] > 0 ? 0 : -1e30F;
      for (Row& row : by_expert_) {
        row[c] /= std::max(1.0F, sizes_[c]);
        start_[c] -= row[c] * row[c] / 2;
      }
    }
  }

  [[nodiscard]] std::vector<std::int32_t> nearest(std::span<const std::int32_t> tokens) const {
    std::vector<std::int32_t> classes;
    classes.reserve(tokens.size());
    for (const std::int32_t token : tokens) {
      Row closeness = start_;
      for (const ExpertId e : choices(token)) {
        if (index(e) < 0) continue;
        std::ranges::transform(closeness, by_expert_[index(e)], closeness.begin(), std::plus());
      }
      classes.push_back(std::int32_t(std::ranges::max_element(closeness) - closeness.begin()));
    }
    return classes;
  }

  [[nodiscard]] double size(std::int32_t c) const { return sizes_[c]; }
  [[nodiscard]] std::vector<double> centre(std::int32_t c) const {
    std::vector<double> chances(by_expert_.size());
    std::ranges::transform(by_expert_, chances.begin(), [&](const Row& row) { return row[c]; });
    return chances;
  }

 private:
  using Row = std::array<float, kClasses>;

  const Assignments& asked_;
  std::vector<Row> by_expert_;
  Row sizes_{}, start_{};
};

std::vector<std::int32_t> evenly_spaced(std::span<const std::int32_t> all, std::int64_t most) {
  std::vector<std::int32_t> some(std::min(most, std::ssize(all)));
  for (std::size_t i = 0; i < some.size(); ++i) some[i] = all[i * all.size() / some.size()];
  return some;
}

/// The mean chances of a mix of classes, and how far the classes' own lie from those.
struct ClassMix {
  std::vector<double> mean;
  double variance = 0;

  ClassMix(const TokenClasses& fit, std::span<const double> tokens) : mean(fit.experts) {
    const double all = std::max(1.0, std::accumulate(tokens.begin(), tokens.end(), 0.0));
    for (std::size_t c = 0; c < tokens.size(); ++c) {
      for (std::int32_t e = 0; e < fit.experts; ++e) {
        mean[e] += tokens[c] / all * fit.chances[c][e];
        variance += tokens[c] / all * fit.chances[c][e] * fit.chances[c][e];
      }
    }
    for (const double chance : mean) variance -= chance * chance;
  }
};

/// By the method of moments. A document of n tokens has Σₑ (countₑ − n·pₑ)² / n =
/// Σₑ pₑ(1 − pₑ) + (n − 1)·correlation·variance on average, with p and the variance of its domain.
double correlation_of(const TokenClasses& fit, const Centres& centres, const TokenLabels& labels,
                      std::span<const std::int32_t> tokens) {
  std::map<std::pair<std::int32_t, std::int32_t>, std::vector<std::int32_t>> documents;
  for (const std::int32_t t : tokens)
    documents[{labels.domain[t], labels.document[t]}].push_back(t);
  std::vector<ClassMix> mixes;
  mixes.reserve(fit.by_domain.size());
  for (const std::vector<double>& classes : fit.by_domain) mixes.emplace_back(fit, classes);
  double excess = 0;
  double most = 0;
  for (const auto& [name, members] : documents) {
    const ClassMix& mix = mixes[name.first];
    const auto n = static_cast<double>(members.size());
    std::vector<double> counts(fit.experts);
    for (const std::int32_t token : members) {
      for (const ExpertId e : centres.choices(token)) {
        if (index(e) >= 0) ++counts[index(e)];
      }
    }
    for (std::int32_t e = 0; e < fit.experts; ++e) {
      const double p = mix.mean[e];
      excess += (counts[e] - n * p) * (counts[e] - n * p) / n - p * (1 - p);
    }
    most += (n - 1) * mix.variance;
  }
  return most > 0 ? std::clamp(excess / most, 0.0, 1.0) : 0;
}

}  // namespace

TokenClasses fit_classes(const Assignments& asked, const TokenLabels& labels,
                         std::int32_t experts) {
  constexpr std::int64_t kTrainingTokens = 4096;
  constexpr int kRounds = 8;
  Centres centres(asked, experts);
  std::vector<std::int32_t> tokens;
  for (std::int32_t t = 0; t < asked.tokens; ++t) {
    if (index(std::ranges::max(centres.choices(t))) >= 0) tokens.push_back(t);
  }
  std::array<std::int32_t, kClasses> each{};
  std::iota(each.begin(), each.end(), 0);
  centres.move(evenly_spaced(tokens, kClasses), each);
  const std::vector<std::int32_t> some = evenly_spaced(tokens, kTrainingTokens);
  for (int round = 0; round < kRounds; ++round) centres.move(some, centres.nearest(some));
  const std::vector<std::int32_t> classes = centres.nearest(tokens);
  centres.move(tokens, classes);

  TokenClasses fit{experts, {}, {}, {}};
  for (std::int32_t c = 0; c < kClasses; ++c) {
    each[c] = static_cast<std::int32_t>(fit.tokens.size());
    if (centres.size(c) == 0) continue;
    fit.tokens.push_back(centres.size(c));
    fit.chances.push_back(centres.centre(c));
  }
  fit.by_domain.assign(std::ranges::max(labels.domain) + 1, std::vector<double>(fit.tokens.size()));
  for (std::size_t i = 0; i < tokens.size(); ++i)
    ++fit.by_domain[labels.domain[tokens[i]]][each[classes[i]]];
  fit.correlation = correlation_of(fit, centres, labels, tokens);
  return fit;
}

}  // namespace switchyard
