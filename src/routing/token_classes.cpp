#include "routing/token_classes.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "routing/centres.h"

namespace switchyard {
namespace {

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
double correlation_of(const TokenClasses& fit, const Assignments& asked, const TokenLabels& labels,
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
      for (const ExpertId e : asked.experts_of(token)) {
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

/// Some of one topic's tokens that choose similar experts.
struct Members {
  std::vector<std::int32_t> tokens;
  std::vector<double> chances;
};

std::vector<Members> classes_among(std::span<const std::int32_t> tokens, const Assignments& asked,
                                   std::int32_t experts, std::int32_t count) {
  constexpr std::int64_t kTrainingTokensAClass = 128;
  Centres centres(asked, experts);
  std::vector<std::int32_t> each(count);
  std::iota(each.begin(), each.end(), 0);
  centres.move(evenly_spaced(tokens, count), each);
  const std::vector<std::int32_t> some = evenly_spaced(tokens, kTrainingTokensAClass * count);
  for (int round = 0; round < kMeansRounds && !some.empty(); ++round) {
    std::vector<std::int32_t> classes = centres.nearest(some);
    // An empty class starts again, or a rare kind of token might never get one.
    const auto empty = std::ranges::find_if(
        each, [&](std::int32_t c) { return std::ranges::count(classes, c) == 0; });
    if (empty != each.end()) classes[centres.farthest(some)] = *empty;
    centres.move(some, classes);
  }
  const std::vector<std::int32_t> nearest = centres.nearest(tokens);
  centres.move(tokens, nearest);

  std::vector<Members> classes(count);
  for (std::size_t i = 0; i < tokens.size(); ++i) classes[nearest[i]].tokens.push_back(tokens[i]);
  for (std::int32_t c = 0; c < count; ++c) classes[c].chances = centres.centre(c);
  return classes;
}

}  // namespace

TokenClasses fit_classes(const Assignments& asked, const TokenLabels& labels,
                         std::int32_t experts) {
  std::vector<std::int32_t> tokens;
  std::vector<std::vector<std::int32_t>> of_topic(std::ranges::max(labels.topic) + 1);
  for (std::int32_t t = 0; t < asked.tokens; ++t) {
    if (index(std::ranges::max(asked.experts_of(t))) < 0) continue;
    tokens.push_back(t);
    of_topic[labels.topic[t]].push_back(t);
  }
  const auto each = std::min(Centres::kMost, kMostClasses / std::int32_t(of_topic.size()));
  std::vector<std::vector<Members>> topics;
  topics.reserve(of_topic.size());
  for (const auto& own : of_topic) topics.push_back(classes_among(own, asked, experts, each));

  // The topics take turns, so that neighbouring classes are of different ones.
  TokenClasses fit{experts, {}, {}, {}};
  fit.by_domain.resize(std::ranges::max(labels.domain) + 1);
  for (std::size_t i = 0; i < each * topics.size(); ++i) {
    Members& members = topics[i % topics.size()][i / topics.size()];
    if (members.tokens.empty()) continue;
    fit.tokens.push_back(static_cast<double>(members.tokens.size()));
    fit.chances.push_back(std::move(members.chances));
    for (std::vector<double>& classes : fit.by_domain) classes.push_back(0);
    for (const std::int32_t t : members.tokens) ++fit.by_domain[labels.domain[t]].back();
  }
  fit.correlation = correlation_of(fit, asked, labels, tokens);
  return fit;
}

}  // namespace switchyard
