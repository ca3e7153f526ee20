#pragma once

#include <cstdint>
#include <memory>

#include "routing/group_limit.h"
#include "routing/source.h"

namespace switchyard {

/// Samplers draw k distinct experts a token and weight each 1/k.
struct SamplerSettings {
  std::uint64_t seed = 0;
  std::int32_t experts = 1;
  std::int32_t layers = 1;
  std::int32_t devices = 1;
  double exponent = 1;  ///< the i-th most popular has weight 1/i^exponent
  std::int32_t domains = 8;
  std::int32_t sequence_length = 1;  ///< tokens of a document
  GroupLimit limit = {};             ///< a token keeps to the first groups that it draws
};

[[nodiscard]] std::unique_ptr<Source> uniform_sampler(const SamplerSettings& settings);

/// Forces even loads: the tokens of all devices, in order, are dealt the experts from shuffled
/// decks, `width` to a token.
[[nodiscard]] std::unique_ptr<Source> balanced_sampler(const SamplerSettings& settings,
                                                       std::int32_t width);

/// Each layer's hot experts are scattered by the seed, and stay hot from step to step.
[[nodiscard]] std::unique_ptr<Source> zipf_sampler(const SamplerSettings& settings);

/// Each document has a domain, and each domain its own favourites, such that the domains together
/// load all experts alike.
[[nodiscard]] std::unique_ptr<Source> domain_sampler(const SamplerSettings& settings);

}  // namespace switchyard
