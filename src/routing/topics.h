#pragma once

// A topic is a set of documents, or of domains, that use similar experts.

#include "routing/assignments.h"

namespace switchyard {

inline constexpr std::int32_t kMostTopics = 8;

/// Each token's topic, below `most`, by a k-means on the loads of whole units. `unit` has each
/// token's document or domain, from 0. If there are only `most` units, each is its own topic.
[[nodiscard]] std::vector<std::int32_t> topics_of(std::span<const Assignments> layers,
                                                  std::int32_t experts,
                                                  std::span<const std::int32_t> unit,
                                                  std::int32_t most);

}  // namespace switchyard
