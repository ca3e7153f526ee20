#include "sources/routing_fit.h"

#include <cmath>
#include <mutex>
#include <numeric>

#include "core/error.h"
#include "core/interrupt.h"
#include "routing/topics.h"
#include "sources/trace_source.h"
#include "store/trace.h"

namespace switchyard {
namespace {

/// Of a long trace, blocks from all along it.
std::vector<TokenRun> fitted_part(std::int64_t rows) {
  constexpr std::int64_t kBlocks = 16, kBlock = 4096;
  if (rows <= kBlocks * kBlock) return {{0, rows}};
  std::vector<TokenRun> runs(kBlocks);
  for (std::int64_t i = 0; i < kBlocks; ++i) runs[i] = {rows / kBlocks * i, kBlock};
  return runs;
}

/// Numbers the labels from 0, in the order in which they first come.
std::vector<std::int32_t> renumbered(std::span<const std::int64_t> labels) {
  std::map<std::int64_t, std::int32_t> numbers;
  std::vector<std::int32_t> own;
  own.reserve(labels.size());
  for (const std::int64_t label : labels)
    own.push_back(numbers.emplace(label, numbers.size()).first->second);
  return own;
}

TokenLabels labels_of(const Trace& trace, std::span<const TokenRun> runs) {
  constexpr std::int64_t kUnmarkedDocument = 512;
  std::vector<std::int64_t> documents, domains;
  for (const auto [first, count] : runs) {
    const auto named =
        trace.shape().has_documents ? trace.documents(first, count) : std::vector<std::int64_t>();
    for (std::int64_t i = 0; i < count; ++i)
      documents.push_back(named.empty() ? (first + i) / kUnmarkedDocument : named[i]);
    if (trace.shape().has_domains)
      std::ranges::copy(trace.domains(first, count), std::back_inserter(domains));
  }
  domains.resize(documents.size());
  return {renumbered(documents), renumbered(domains), std::vector<std::int32_t>(domains.size())};
}

/// Gives the labels their topics. Without domains those stand in, unless the documents differ too
/// little: topics would then only repeat the noise of the trace.
void find_topics(std::span<const Assignments> layers, std::int32_t experts, TokenLabels& labels,
                 RoutingFit& fit) {
  const auto by = [&](std::span<const std::int32_t> unit, std::int32_t most) {
    const std::vector<std::int32_t> found = topics_of(layers, experts, unit, most);
    labels.topic = renumbered(std::vector<std::int64_t>(found.begin(), found.end()));
  };
  if (std::ranges::max(labels.domain) > 0) return by(labels.domain, kMostTopics);
  const double correlation = fit_classes(layers[layers.size() / 2], labels, experts).correlation;
  if (correlation * (fit.document_tokens - 1) < 1) return;
  by(labels.document, std::clamp((std::ranges::max(labels.document) + 1) / 2, 1, kMostTopics));
  labels.domain = labels.topic;
  fit.topics_are_domains = true;
}

/// An experiment that replays some of a trace on one device, whatever model `x` has.
Experiment replay_of(const Experiment& x, const Input& input, const Trace& trace, TokenRun run) {
  const TraceShape& shape = trace.shape();
  Experiment replay;
  replay.topology = x.topology;
  replay.inputs.emplace("routing.trace", input);
  replay.trace_part = run;
  Settings& s = replay.settings;
  s.steps = s.devices = s.placement.ep_size = 1;
  s.batch.sequence_length = s.batch.tokens_per_device = static_cast<std::int32_t>(run.count);
  s.model.layers = narrow<std::int32_t>(shape.layers);
  s.model.experts = kMaxExperts;
  s.routing.gate.top_k = narrow<std::int32_t>(shape.width);
  if (shape.kind == TraceKind::logits) {
    if (x.settings.model.zero_experts > 0)
      refuse("{}: the fitted sampler knows only routed experts; remove model.zero_experts",
             trace.name());
    if (shape.width != x.settings.model.experts) {
      refuse(
          "{}: has logits for {}, and only their own model's rule makes choices of them; set "
          "model.experts = {}, or fit to that model's run, from `export --as trace`",
          trace.name(), counted(shape.width, "expert"), shape.width);
    }
    s.model.experts = x.settings.model.experts;
    s.routing.gate = x.settings.routing.gate;
    s.routing.gate.pool = {};
  }
  return replay;
}

RoutingFit fit_tokens(const Experiment& x, const Input& input, kernels::Threads threads) {
  const Trace trace(input);
  const std::vector<TokenRun> runs = fitted_part(trace.shape().rows);
  TokenLabels labels = labels_of(trace, runs);
  const auto tokens = static_cast<std::int32_t>(labels.document.size());
  std::vector<Assignments> layers(trace.shape().layers);
  std::int64_t experts = trace.label().experts;
  for (std::int64_t at = 0; const TokenRun run : runs) {
    const Experiment replay = replay_of(x, input, trace, run);
    const auto source = trace_source(replay);
    for (std::int32_t layer = 0; layer < std::ssize(layers); ++layer) {
      check_interrupt();
      Assignments part;
      part.reset(replay.settings.batch.tokens_per_device, replay.settings.routing.gate.top_k);
      source->route({0, layer}, {}, part);
      if (at == 0) layers[layer].reset(tokens, part.width, part.spares);
      layers[layer].copy(part, 0, run.count, at);
      experts = std::max<std::int64_t>(experts, index(std::ranges::max(part.expert)) + 1);
    }
    at += run.count;
  }
  std::erase_if(layers, [](const Assignments& a) { return index(std::ranges::max(a.expert)) < 0; });
  if (layers.empty() || experts > kMaxExperts)
    refuse("{}: names no expert, or more than {}", trace.name(), with_commas(kMaxExperts));

  RoutingFit fit{
      std::vector<TokenClasses>(layers.size()),
      {},
      static_cast<std::int32_t>(divide_up(tokens, std::ranges::max(labels.document) + 1))};
  find_topics(layers, static_cast<std::int32_t>(experts), labels, fit);
  fit.domain_tokens.resize(std::ranges::max(labels.domain) + 1);
  if (fit.domain_tokens.size() > 1024)
    refuse("{}: token_domain names {} domains; at most 1,024 are fitted", trace.name(),
           fit.domain_tokens.size());
  for (const std::int32_t domain : labels.domain) ++fit.domain_tokens[domain];
  threads.for_each(std::ssize(layers), [&](std::int64_t layer, int /*worker*/) {
    fit.layers[layer] = fit_classes(layers[layer], labels, static_cast<std::int32_t>(experts));
  });
  return fit;
}

RoutingFit fit_anew(const Experiment& x, kernels::Threads threads) {
  const Input& input = x.inputs.at("routing.trace");
  const Trace trace(input);
  if (trace.shape().kind != TraceKind::counts) return fit_tokens(x, input, threads);
  RoutingFit fit = fit_tokens(x, trace_input(kShippedTrace), threads);
  const std::vector<double> sums = trace.counts().sum(0, trace.shape().rows);
  for (auto layer = sums.begin(); layer != sums.end(); layer += trace.shape().width) {
    std::vector<double> own(layer, layer + trace.shape().width);
    if (std::ranges::max(own) > 0) fit.counts.push_back(std::move(own));
  }
  return fit;
}

double choices_a_token(const TokenClasses& layer) {
  double choices = 0;
  for (std::size_t c = 0; c < layer.tokens.size(); ++c)
    choices += layer.tokens[c] * std::reduce(layer.chances[c].begin(), layer.chances[c].end());
  return choices / std::reduce(layer.tokens.begin(), layer.tokens.end());
}

}  // namespace

std::shared_ptr<const RoutingFit> routing_fit(const Experiment& x, kernels::Threads threads) {
  // A sweep or a search makes many samplers from one trace.
  static std::mutex mutex;
  static std::pair<std::string, std::shared_ptr<const RoutingFit>> last;
  const Input& input = x.inputs.at("routing.trace");
  std::string key = input.shipped ? input.name() : input.hash();
  if (!input.shipped && Trace(input).shape().kind == TraceKind::logits) key += to_toml(x.settings);
  const std::lock_guard lock(mutex);
  if (last.first != key) last = {key, std::make_shared<RoutingFit>(fit_anew(x, threads))};
  return last.second;
}

std::vector<std::string> check_fit(const Experiment& x, const RoutingFit& fit) {
  const Settings& s = x.settings;
  const std::string name = x.inputs.at("routing.trace").name();
  if (fit.domain_tokens.size() == 1) {
    for (const char* key : {"routing.drift_steps", "batch.domains"}) {
      if (is_default(s, key)) continue;
      refuse("{} needs domains, but {} has none; give it a dataset token_domain, or use \"{}\"",
             x.cite(key), name, kShippedTrace);
    }
  }
  std::vector<std::string> notes;
  if (fit.topics_are_domains && (s.routing.drift_steps > 0 || s.batch.domains == Mixture::one)) {
    notes.push_back(fmt::format("the trace names no domains, so {} of similar documents stand in",
                                counted(std::ssize(fit.domain_tokens), "set")));
  }
  if (!fit.counts.empty()) {
    notes.push_back(
        fmt::format("the trace has only counts, so documents, domains and which experts come "
                    "together follow \"{}\"",
                    kShippedTrace));
  }
  const std::int64_t experts =
      fit.counts.empty() ? fit.layers.front().experts : std::ssize(fit.counts.front());
  const double choices = choices_a_token(fit.layers.front());
  if (fit.counts.empty() && std::abs(choices - s.routing.gate.top_k) > 0.01) {
    notes.push_back(
        fmt::format("the trace's loads under top-{:.3g} are kept for top-{}; its first choices "
                    "alone can be far "
                    "more uneven",
                    choices, s.routing.gate.top_k));
  }
  if (experts != s.model.experts) {
    notes.push_back(
        fmt::format("the fit to the trace's {} is carried over to {}, which assumes that they are "
                    "as unevenly loaded",
                    counted(experts, "expert"), with_commas(s.model.experts)));
  }
  return notes;
}

}  // namespace switchyard
