#include "evaluation/generation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "evaluation/model_text.h"
#include "kernels/scalar.h"

namespace switchyard {

std::int32_t Sampling::pick(std::span<const float> logits, std::int64_t step) const {
  if (temperature == 0)
    return static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<std::int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int32_t id) { return logits[id]; });
  if (top_k > 0) order.resize(std::min(top_k, std::ssize(order)));
  std::vector<double> so_far;
  so_far.reserve(order.size());
  for (double sum = 0; const std::int32_t id : order) {
    const double below = std::max((logits[id] - logits[order.front()]) / temperature, -100.0);
    so_far.push_back(sum += kernels::exponential(static_cast<float>(below)));
  }
  const double kept = *std::ranges::lower_bound(so_far, top_p * so_far.back());
  const double drawn = RandomStream(seed, Purpose::sampling, {step}).uniform() * kept;
  return order[std::ranges::upper_bound(so_far, drawn) - so_far.begin()];
}

namespace {

/// The model has a device on each rank, with one sequence, and only the root's is real.
std::vector<std::int32_t> generate_tokens(Transformer& model, std::span<const std::int32_t> prompt,
                                          std::int64_t count, const Sampling& sampling,
                                          const std::function<void(std::span<const float>)>& seen) {
  const ModelSpec& spec = model.spec();
  Transport& transport = model.exec().transport;
  const bool encodes = spec.has_encoder();
  std::vector<std::int32_t> tokens(prompt.begin(), prompt.end());
  if (encodes) tokens = {spec.start_token};
  const std::int64_t first = std::ssize(tokens);
  for (std::int64_t step = 0; step < count; ++step) {
    const std::int64_t rows =
        encodes ? 1 : std::min<std::int64_t>(spec.sequence_length, first + step);
    Batch batch;
    if (transport.is_root() && encodes)
      batch.add_pair(spec, prompt, std::array{tokens.back(), 0}, 0);
    if (transport.is_root() && !encodes) batch.add(std::span(tokens).last(rows), rows, 0);
    batch.fill(spec, 1);
    model.forward(batch, {.step = step, .padded = true, .cached = encodes ? step : 0});
    std::int32_t picked = 0;
    if (transport.is_root()) {
      const std::vector<float> logits = model.logits(rows - 1);
      if (!std::ranges::all_of(logits, [](float x) { return std::isfinite(x); }))
        fail("the logits of new token {} are NaN or infinite", step);
      seen(logits);
      picked = sampling.pick(logits, step);
    }
    tokens.push_back(static_cast<std::int32_t>(broadcast(transport, picked)));
    if (encodes && tokens.back() == spec.end_token) break;
  }
  return {tokens.begin() + first, tokens.end()};
}

}  // namespace

Continuation continue_prompt(const SavedModel& saved, kernels::Backend& backend,
                             kernels::Threads threads, LoadedModel::Use use, const Prompt& prompt) {
  const ModelText words(saved);
  const std::vector<std::int32_t> ids = words.encode(prompt.text);
  if (ids.empty()) refuse("--prompt has no token to continue from; give some text");
  const bool encodes = saved.architecture().has_encoder();
  use.sequence_length = static_cast<std::int32_t>(
      encodes ? std::ssize(ids)
              : std::min<std::int64_t>(saved.settings().batch.sequence_length,
                                       std::ssize(ids) + prompt.most_tokens));
  use.target_length = 1;
  LoadedModel model(saved, backend, threads, use);

  Continuation found{
      ids, generate_tokens(*model, ids, prompt.most_tokens, prompt.sampling, prompt.seen), {}};
  found.text = words.decode(found.tokens);
  if (encodes && found.text.starts_with(' ')) found.text.erase(0, 1);
  return found;
}

}  // namespace switchyard
