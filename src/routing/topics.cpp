#include "routing/topics.h"

#include "core/random.h"
#include "routing/centres.h"

namespace switchyard {

std::vector<std::int32_t> topics_of(std::span<const Assignments> layers, std::int32_t experts,
                                    std::span<const std::int32_t> unit, std::int32_t most) {
  const std::int32_t units = std::ranges::max(unit) + 1;
  if (units <= most) return {unit.begin(), unit.end()};

  const std::size_t read = std::min<std::size_t>(4, layers.size());
  std::vector<Centres> centres;
  centres.reserve(read);
  for (std::size_t i = 0; i < read; ++i)
    centres.emplace_back(layers[(2 * i + 1) * layers.size() / (2 * read)], experts);

  // Evenly spaced first centres could all fall on one kind, where a trace takes its kinds in turn.
  const Shuffle shuffle(RandomStream(0, Purpose::fitted_experts, {}), units);
  std::vector<std::int32_t> tokens, topics;
  for (std::int32_t t = 0; t < std::ssize(unit); ++t) {
    if (const std::int64_t place = shuffle(unit[t]); place < most) {
      tokens.push_back(t);
      topics.push_back(static_cast<std::int32_t>(place));
    }
  }
  for (int round = 0; round < kMeansRounds; ++round) {
    for (Centres& layer : centres) layer.move(tokens, topics);
    std::vector<Centres::Row> closeness(units);
    tokens.resize(unit.size());
    topics.resize(unit.size());
    for (std::int32_t t = 0; t < std::ssize(unit); ++t) {
      tokens[t] = t;
      for (const Centres& layer : centres) layer.add_closeness(t, closeness[unit[t]]);
    }
    for (const std::int32_t t : tokens) topics[t] = Centres::closest(closeness[unit[t]]);
  }
  return topics;
}

}  // namespace switchyard
