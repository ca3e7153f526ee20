#include "routing/samplers.h"

#include <algorithm>

#include "core/functions.h"
#include "core/random.h"
#include "routing/popularity.h"

namespace switchyard {
namespace {

std::vector<double> zipf_weights(std::int32_t n, double exponent) {
  std::vector<double> weights(n);
  for (std::int32_t i = 0; i < n; ++i) weights[i] = power(i + 1, -exponent);
  return weights;
}

/// Experts lie in equal arcs on a circle, and so do the domains' home ranges. A domain weights the
/// i-th range after its own by `range_weights[i]`, so every point has the same total over domains.
std::vector<double> domain_weights(std::int64_t domain, std::span<const double> range_weights,
                                   std::int64_t experts) {
  const std::int64_t domains = std::ssize(range_weights);
  std::vector<double> weights(experts);
  // In units of 1/(experts·domains) of the circle, an expert is `domains` long, a range `experts`.
  for (std::int64_t at = 0; at < experts * domains;) {
    const std::int64_t expert = at / domains;
    const std::int64_t range = at / experts;
    const std::int64_t end = std::min((expert + 1) * domains, (range + 1) * experts);
    weights[expert] +=
        static_cast<double>(end - at) * range_weights[(range - domain + domains) % domains];
    at = end;
  }
  return weights;
}

/// Draws places from one popularity a domain, and maps them to each layer's experts.
class Sampler final : public Source {
 public:
  Sampler(const SamplerSettings& settings, std::vector<Popularity> domains)
      : settings_(settings), domains_(std::move(domains)) {
    for (std::int32_t layer = 0; layer < settings.layers; ++layer) {
      const Shuffle scatter(RandomStream(settings.seed, Purpose::popularity, {0, layer}),
                            settings.experts);
      for (std::int32_t place = 0; place < settings.experts; ++place) {
        expert_at_.push_back(ExpertId(scatter(place)));
      }
    }
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    RandomStream stream(settings_.seed, Purpose::sampler, pass, index(device));
    const ExpertId* const expert_at = &expert_at_[std::size_t(pass.layer) * settings_.experts];
    const std::int32_t length = domains_.size() == 1 ? out.tokens : settings_.sequence_length;
    const std::int64_t documents = out.tokens / length;
    // The step's documents are dealt to the domains in a random order, so all get an equal share.
    const Shuffle deal(RandomStream(settings_.seed, Purpose::domains, {pass.step, 0}),
                       documents * settings_.devices);
    std::array<std::int32_t, kMaxTopK> places;
    ExpertId* next = out.expert.data();
    for (std::int64_t document = 0; document < documents; ++document) {
      const std::int64_t entry = deal(index(device) * documents + document) + pass.step;
      const Popularity& popularity = domains_[entry % std::ssize(domains_)];
      if (settings_.limit.binds(out.width)) {
        for (std::int32_t t = 0; t < length; ++t, next += out.width)
          draw_in_groups(popularity, stream, expert_at, {next, std::size_t(out.width)});
        continue;
      }
      with_top_k(out.width, [&](auto k) {
        for (std::int32_t t = 0; t < length; ++t) {
          popularity.draw_distinct(stream, places.data(), k);
          for (std::int32_t j = 0; j < k; ++j) *next++ = expert_at[places[j]];
        }
      });
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(out.width));
  }

 private:
  /// Draws come in the order of a gate's scores, so the first groups are those with the best one.
  void draw_in_groups(const Popularity& popularity, RandomStream& stream, const ExpertId* expert_at,
                      std::span<ExpertId> chosen) const {
    const std::int32_t size = settings_.experts / settings_.limit.groups;
    std::array<std::int32_t, kMaxTopK> groups;
    std::int32_t open = 0;
    const auto is_open = [&](ExpertId expert) {
      return std::ranges::count(std::span(groups).first(open), index(expert) / size) > 0;
    };
    for (std::size_t j = 0; j < chosen.size(); ++j) {
      chosen[j] = expert_at[popularity.draw_among(stream, [&](std::int32_t place) {
        return (open < settings_.limit.kept || is_open(expert_at[place])) &&
               std::ranges::count(chosen.first(j), expert_at[place]) == 0;
      })];
      if (!is_open(chosen[j])) groups[open++] = index(chosen[j]) / size;
    }
  }

  SamplerSettings settings_;
  std::vector<Popularity> domains_;
  std::vector<ExpertId> expert_at_;  ///< [layer, place]
};

}  // namespace

std::unique_ptr<Source> uniform_sampler(const SamplerSettings& settings) {
  return std::make_unique<Sampler>(
      settings, std::vector{Popularity(std::vector<double>(settings.experts, 1.0))});
}

std::unique_ptr<Source> zipf_sampler(const SamplerSettings& settings) {
  return std::make_unique<Sampler>(
      settings, std::vector{Popularity(zipf_weights(settings.experts, settings.exponent))});
}

std::unique_ptr<Source> domain_sampler(const SamplerSettings& settings) {
  const std::vector<double> range_weights = zipf_weights(settings.domains, settings.exponent);
  std::vector<Popularity> domains;
  domains.reserve(settings.domains);
  for (std::int32_t domain = 0; domain < settings.domains; ++domain) {
    domains.emplace_back(domain_weights(domain, range_weights, settings.experts));
  }
  return std::make_unique<Sampler>(settings, std::move(domains));
}

}  // namespace switchyard
