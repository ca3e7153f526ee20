#include "routing/fitted_sampler.h"

#include <functional>
#include <numeric>

#include "core/blocks.h"
#include "core/functions.h"
#include "routing/popularity.h"
#include "routing/systematic.h"

namespace switchyard {
namespace {

constexpr double kLeastWeight = 1e-9;

/// Which layer and experts of a recording stand for those of one layer here. A model of the
/// recording's shape takes its own. Another takes the layer at its relative depth, and is dealt
/// experts from as many copies of that as it needs.
struct Origins {
  std::int64_t layer;
  std::vector<std::int32_t> expert, copy;

  template <class Layers, class ExpertsOf>
  Origins(const SamplerSettings& here, std::int32_t own, const Layers& recorded,
          const ExpertsOf& experts_of, int owner) {
    const std::int64_t layers = std::ssize(recorded);
    const auto experts = static_cast<std::int32_t>(experts_of(recorded.front()));
    const bool same = here.experts == experts && here.layers <= layers;
    layer = same ? own : (2 * std::int64_t{own} + 1) * layers / (2 * std::int64_t{here.layers});
    const Shuffle deal(RandomStream(here.seed, Purpose::popularity, {0, own}, owner), here.experts);
    const Shuffle pick(RandomStream(here.seed, Purpose::popularity, {1, own}, owner), experts);
    for (std::int32_t e = 0; e < here.experts; ++e) {
      const std::int64_t place = same ? e : deal(e);
      expert.push_back(static_cast<std::int32_t>(same ? e : pick(place % experts)));
      copy.push_back(static_cast<std::int32_t>(place / experts));
    }
  }
};

/// Scales rows and columns in turn, until each class makes k choices and each expert has its load.
void match_loads(std::vector<std::vector<double>>& chances, std::span<const double> class_tokens,
                 std::span<const double> loads, std::int32_t k, GroupLimit limit) {
  constexpr int kRounds = 24, kLimitedRounds = 8;  // the last, which take longer
  const double tokens = std::accumulate(class_tokens.begin(), class_tokens.end(), 0.0);
  const std::vector<double> wanted = inclusion_chances(loads, k);
  for (int round = 0; round < kRounds; ++round) {
    std::vector<double> factors(loads.size());
    for (std::size_t c = 0; c < chances.size(); ++c) {
      const double scale = k / std::accumulate(chances[c].begin(), chances[c].end(), 0.0);
      const double share = class_tokens[c] / tokens;
      for (double& chance : chances[c]) chance = std::min(1.0, chance * scale);
      const bool limited = limit.binds(k) && round >= kRounds - kLimitedRounds;
      const std::vector<double> drawn = limited ? drawn_chances(chances[c], k, limit) : chances[c];
      for (std::size_t e = 0; e < loads.size(); ++e) factors[e] += share * drawn[e];
    }
    std::ranges::transform(wanted, factors, factors.begin(), std::divides());
    for (std::vector<double>& row : chances)
      std::ranges::transform(row, factors, row.begin(), std::multiplies());
  }
}

struct FittedLayer {
  std::vector<SystematicDraw> classes;
  std::vector<Popularity> domains;  ///< of the classes
  double correlation;

  FittedLayer(const SamplerSettings& s, std::int32_t k, const RoutingFit& fit, std::int32_t layer) {
    const Origins origins(s, layer, fit.layers, std::mem_fn(&TokenClasses::experts), 0);
    const TokenClasses& own = fit.layers[origins.layer];
    const std::int64_t count = std::ssize(own.tokens);
    correlation = own.correlation;
    for (std::vector<double> tokens : own.by_domain) {
      for (double& one : tokens) one += kLeastWeight;
      domains.emplace_back(tokens);
    }

    // Copies of one expert serve different classes, or they would rise and fall together.
    std::vector chances(count, std::vector<double>(s.experts));
    std::vector<double> loads(s.experts, kLeastWeight);
    for (std::int32_t e = 0; e < s.experts; ++e) {
      const std::int32_t copy = origins.copy[e];
      for (std::int64_t c = 0; c < count; ++c) {
        chances[c][e] = own.chances[(c + copy) % count][origins.expert[e]] + kLeastWeight;
        loads[e] += own.tokens[c] * own.chances[c][origins.expert[e]];
      }
    }
    if (!fit.counts.empty()) {
      const Origins counted(s, layer, fit.counts, std::ranges::size, 1);
      for (std::int32_t e = 0; e < s.experts; ++e)
        loads[e] = fit.counts[counted.layer][counted.expert[e]] + kLeastWeight;
    }
    match_loads(chances, own.tokens, loads, k, s.limit);
    RandomStream stream(s.seed, Purpose::fitted_experts, {0, layer});
    for (const std::vector<double>& row : chances) {
      classes.emplace_back(row, k, s.limit).shuffle_experts(stream);
      classes.back().shuffle_groups(stream);
    }
  }
};

class FittedSampler final : public Source {
 public:
  FittedSampler(const SamplerSettings& settings, std::int32_t top_k, const RoutingFit& fit,
                DomainMix mix, kernels::Threads threads)
      : seed_(settings.seed),
        sequence_(settings.sequence_length),
        document_(fit.document_tokens),
        mix_(mix),
        domain_tokens_(fit.domain_tokens),
        layers_(settings.layers) {
    threads.for_each(settings.layers, [&](std::int64_t layer, int /*worker*/) {
      layers_[layer] = std::make_unique<FittedLayer>(settings, top_k, fit, std::int32_t(layer));
    });
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const FittedLayer& layer = *layers_[pass.layer];
    const Popularity mix(domain_shares(pass.step % mix_.cycle));
    RandomStream of_domains(seed_, Purpose::domains, {pass.step, 0}, index(device));
    RandomStream stream(seed_, Purpose::sampler, pass, index(device));
    std::vector<std::int32_t> earlier;
    std::int32_t domain = 0;
    for (std::int64_t token = 0; token < out.tokens; ++token) {
      if (token % sequence_ % document_ == 0) {
        earlier.clear();
        if (token == 0 || !mix_.one_a_device) domain = mix.draw(of_domains);
      }
      // Pólya's urn: the longer a document has gone on, the likelier it repeats one of its classes.
      const double own = layer.correlation * static_cast<double>(earlier.size());
      const bool repeats = stream.uniform() * (own + 1 - layer.correlation) < own;
      const std::int32_t drawn = repeats ? earlier[stream.next() * earlier.size() >> 32]
                                         : layer.domains[domain].draw(stream);
      earlier.push_back(drawn);
      layer.classes[drawn].draw(stream,
                                std::span(out.expert).subspan(token * out.width, out.width));
    }
    std::ranges::fill(out.score, 1.0F / static_cast<float>(out.width));
  }

 private:
  /// The trace's shares, each times an exponential variable. With equal shares, all mixes are
  /// equally likely.
  [[nodiscard]] std::vector<double> random_shares(std::int64_t number) const {
    RandomStream stream(seed_, Purpose::drift, {number});
    std::vector<double> shares = domain_tokens_;
    for (double& share : shares) share *= -logarithm(stream.uniform() + 0x1p-33);
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double& share : shares) share /= total;
    return shares;
  }

  [[nodiscard]] std::vector<double> domain_shares(std::int64_t step) const {
    if (mix_.drift_steps == 0) return domain_tokens_;
    std::vector<double> shares = random_shares(step / mix_.drift_steps);
    const std::vector<double> next = random_shares(step / mix_.drift_steps + 1);
    const double way =
        static_cast<double>(step % mix_.drift_steps) / static_cast<double>(mix_.drift_steps);
    for (std::size_t d = 0; d < shares.size(); ++d) shares[d] += way * (next[d] - shares[d]);
    return shares;
  }

  std::uint64_t seed_;
  std::int32_t sequence_, document_;
  DomainMix mix_;
  std::vector<double> domain_tokens_;
  std::vector<std::unique_ptr<FittedLayer>> layers_;
};

}  // namespace

std::unique_ptr<Source> fitted_sampler(const SamplerSettings& settings, std::int32_t top_k,
                                       const RoutingFit& fit, DomainMix mix,
                                       kernels::Threads threads) {
  return std::make_unique<FittedSampler>(settings, top_k, fit, mix, threads);
}

}  // namespace switchyard
