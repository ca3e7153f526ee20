#pragma once

#include "kernels/threads.h"
#include "routing/samplers.h"
#include "routing/token_classes.h"

namespace switchyard {

/// A trace's routing, as far as a sampler can follow it.
struct RoutingFit {
  std::vector<TokenClasses> layers;
  std::vector<double> domain_tokens;
  std::int32_t document_tokens = 1;  ///< on average
  bool topics_are_domains = false;   ///< the trace names none
  /// [layer][expert]. If there are any, they decide the experts' loads in place of `layers`.
  std::vector<std::vector<double>> counts = {};
};

/// Which domains the documents of a step have.
struct DomainMix {
  bool one_a_device = false;
  std::int64_t drift_steps = 0;  ///< between two independent mixes; 0 keeps the trace's
  std::int64_t cycle = 1;        ///< the mix repeats after so many steps
};

/// Each document draws a domain, each of its tokens a class, and each class its experts, for any
/// numbers of layers, experts and choices.
[[nodiscard]] std::unique_ptr<Source> fitted_sampler(const SamplerSettings& settings,
                                                     std::int32_t top_k, const RoutingFit& fit,
                                                     DomainMix mix, kernels::Threads threads);

}  // namespace switchyard
