#include "routers/router_parts.h"

#include <cmath>

#include "kernels/scalar.h"
#include "kernels/tensor.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

/// To begin a message.
std::string part_at(const RouterPart& part, const char* function, const RouterInput* in) {
  using std::to_string;
  const std::string place = in == nullptr ? ""
                                          : "step " + to_string(in->step) + ", layer " +
                                                to_string(in->layer) + ", device " +
                                                to_string(in->device) + ": ";
  return place + function + " of the router \"" + part.name + '"';
}

/// Runs one of a part's functions, which returns what is wrong with its output, or nothing.
template <class Body>
void guarded(const RouterPart& part, const char* function, const RouterInput* in,
             const Body& body) {
  std::string fault;
  try {
    fault = body();
  } catch (const Error& error) {
    if (error.cause() != Cause::traceback) throw;
    throw Error(Cause::traceback,
                error.what() + part_at(part, function, in) + " raised the exception above");
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fault = std::string("failed: ") + error.what();
  }
  if (!fault.empty()) throw Error(Cause::failure, part_at(part, function, in) + ' ' + fault);
}

template <class Values>
std::string unless_finite(const Values& values, const char* what) {
  const auto bad = std::ranges::find_if(values, [](auto x) { return !std::isfinite(x); });
  if (bad == values.end()) return {};
  return std::string("gave ") + what + " with " + std::to_string(*bad) + " at place " +
         std::to_string(bad - values.begin()) + "; all must be finite";
}

}  // namespace

RouterParts::RouterParts(PartsSpec spec) : spec_(std::move(spec)) {
  const bool sited = spec_.site.devices > 0;
  for (RouterPart& named : parts_for(spec_.gate)) {
    Running& running = parts_.emplace_back(Running{std::move(named)});
    const RouterPart& part = running.part;
    adjusts_ |= bool(part.adjust);
    selects_ |= bool(part.select);
    pays_ |= part.loss && sited;
    if (!part.start && !part.count) continue;

    std::vector<float> first(spec_.outputs);
    guarded(part, "start", nullptr, [&] {
      if (part.start) first = part.start(spec_.outputs, part.settings);
      if (first.empty() || (part.state_is_bias && std::ssize(first) != spec_.outputs)) {
        return "gave " + std::to_string(first.size()) +
               " numbers; a state has at least one, and a bias one for each expert";
      }
      return unless_finite(first, "a state");
    });
    if (part.count && sited) running.sums.emplace(spec_.site, part.scope, first.size());
    counts_ |= running.sums.has_value();
    if (part.state_is_bias) {
      memory_.bias = first;
    } else {
      memory_.states[part.name].assign(spec_.site.units_of(part.scope), first);
    }
  }
  if (pays_) losses_.resize(2 * std::size_t(spec_.site.devices));
}

void RouterParts::remember(const RouterMemory& earlier) {
  if (!earlier.bias.empty()) memory_.bias = earlier.bias;
  for (const auto& [name, state] : earlier.states) {
    const auto [own, is_new] = memory_.states.try_emplace(name, state);
    if (is_new) continue;
    if (state.front().size() != own->second.front().size()) {
      throw Error(Cause::bad_input, "the router \"" + name + "\" was saved with a state of " +
                                        std::to_string(state.front().size()) +
                                        " numbers, but now starts with " +
                                        std::to_string(own->second.front().size()) +
                                        "; use the code and the experts that it was trained with");
    }
    own->second = for_units(state, static_cast<std::int32_t>(own->second.size()));
  }
}

kernels::Threads RouterParts::usable(kernels::Threads threads) const {
  const bool safe =
      std::ranges::all_of(parts_, [](const Running& r) { return r.part.thread_safe; });
  return safe ? threads : kernels::Threads(1);
}

std::span<float> RouterParts::state_of(const RouterPart& part, std::int32_t unit) {
  if (part.state_is_bias) return memory_.bias;
  const auto found = memory_.states.find(part.name);
  return found == memory_.states.end() ? std::span<float>() : found->second[unit];
}

RouterInput RouterParts::shown_to(const Running& running, RouterInput in) {
  const RouterPart& part = running.part;
  in.settings = &part.settings;
  in.bias = memory_.bias;
  if (part.start || part.count)
    in.state = state_of(part, in.device / spec_.site.devices_in(part.scope));
  return in;
}

void RouterParts::score(kernels::Backend& backend, std::span<DeviceTokens> all, bool adjusted,
                        bool ranks) const {
  const auto logits_of = adjusted ? &DeviceTokens::adjusted_logits : &DeviceTokens::logits;
  const auto scores_of = adjusted ? &DeviceTokens::adjusted_scores : &DeviceTokens::scores;
  std::vector<float> values;
  for (const DeviceTokens& own : all)
    values.insert(values.end(), (own.*logits_of).begin(), (own.*logits_of).end());
  const std::int64_t rows = std::ssize(values) / spec_.outputs;
  if (rows == 0) return;
  kernels::Tensor memory(backend);
  const kernels::Matrix matrix = memory.shape(rows, spec_.outputs, kernels::Dtype::fp32);
  backend.upload(values.data(), matrix);

  // A bias could lift an expert that is masked, unless the kernel is told of the mask.
  kernels::RouterBias steering;
  std::vector<std::int32_t> each_row(rows);
  std::iota(each_row.begin(), each_row.end(), 0);
  if (ranks && !memory_.bias.empty()) {
    for (float& value : values) value = value > kernels::kMasked / 2 ? 0 : kernels::kMasked;
    steering = {memory_.bias.data(), each_row.data(), values.data()};
  }
  const kernels::Selection selection =
      ranks ? spec_.gate.selection(spec_.outputs) : kernels::Selection{spec_.gate.score, 0};
  std::vector<std::int32_t> best(rows * selection.count);
  std::vector<float> best_scores(best.size());
  std::vector<float> inverse_totals(rows);
  backend.choose(matrix, selection, steering,
                 {best.data(), best_scores.data(), inverse_totals.data()});

  std::int64_t first = 0;
  for (DeviceTokens& own : all) {
    const std::int32_t tokens = own.facts.tokens;
    std::vector<float>& scores = own.*scores_of;
    scores.resize(own.logits.size());
    backend.download(matrix.slice(first, tokens), scores.data());
    if (spec_.dtype == kernels::Dtype::bf16) {
      for (float& value : scores) value = kernels::from_bf16(kernels::to_bf16(value));
    }
    for (std::int32_t i = 0; i < tokens * selection.count; ++i)
      own.choices.push_back({i / selection.count, best[first * selection.count + i]});
    first += tokens;
  }
}

void RouterParts::adjust(DeviceTokens& own) {
  std::vector<float>& logits = own.adjusted_logits = own.logits;
  for (const Running& running : parts_) {
    if (!running.part.adjust) continue;
    const RouterInput in = shown_to(running, own.input());
    guarded(running.part, "adjust", &in, [&] {
      running.part.adjust(in, logits);
      for (std::size_t i = 0; i < logits.size(); ++i) {
        if (own.logits[i] <= kernels::kMasked / 2) logits[i] = kernels::kMasked;
      }
      return unless_finite(logits, "logits");
    });
  }
}

void RouterParts::select(DeviceTokens& own) {
  for (const Running& running : parts_) {
    if (!running.part.select) continue;
    const RouterInput in = shown_to(running, own.input(true));
    guarded(running.part, "select", &in,
            [&] { return own.accept(running.part.select(in), spec_.gate.max_k); });
  }
}

void RouterParts::count(const DeviceTokens& own) {
  for (Running& running : parts_) {
    if (!running.sums) continue;
    const RouterInput in = shown_to(running, own.input());
    const std::span<double> counts = running.sums->counts_of(DeviceId{in.device});
    guarded(running.part, "count", &in, [&] {
      running.part.count(in, counts);
      return unless_finite(counts, "counts");
    });
  }
}

void RouterParts::pay(const DeviceTokens& own, std::span<float> gradient) {
  double total = 0;
  for (const Running& running : parts_) {
    if (!running.part.loss) continue;
    RouterInput in = shown_to(running, own.input());
    if (running.sums)
      in.sums = running.sums->of_unit(running.sums->unit_of(DeviceId{in.device})).sums;
    std::vector<float> slopes(own.logits.size());
    guarded(running.part, "loss", &in, [&] {
      const double value = running.part.loss(in, slopes);
      total += value;
      return std::isfinite(value)
                 ? unless_finite(slopes, "a gradient")
                 : "gave the value " + std::to_string(value) + "; it must be finite";
    });
    for (std::int64_t t = 0; t < in.tokens && !gradient.empty(); ++t) {
      float* const row = &gradient[std::int64_t{own.row_of[t]} * in.experts];
      for (std::int32_t e = 0; e < in.experts; ++e) {
        if (in.allows(t, e))
          row[e] += static_cast<float>(spec_.loss_weight * slopes[t * in.experts + e]);
      }
    }
  }
  losses_[own.facts.device] = total;
  losses_[spec_.site.devices + own.facts.device] = 1;
}

void RouterParts::choose(kernels::Backend& backend, kernels::Threads threads,
                         const ScoredRows& scored, std::span<Routed> devices) {
  const auto rows = static_cast<std::int32_t>(scored.documents.of_row.size() / devices.size());
  RouterInput shape;
  shape.seed = spec_.seed;
  shape.experts = spec_.outputs;
  shape.top_k = spec_.gate.top_k;
  std::vector<DeviceTokens> all;
  all.reserve(devices.size());
  for (std::int64_t i = 0; i < std::ssize(devices); ++i)
    all.emplace_back(shape, scored, i * rows, rows, scored.devices[i], spec_.site);
  const auto for_each_with_tokens = [&](const auto& body) {
    usable(threads).for_each(std::ssize(all), [&](std::int64_t i, int /*worker*/) {
      if (all[i].facts.tokens > 0) body(all[i]);
    });
  };

  score(backend, all, false, !selects_ && !adjusts_);
  if (adjusts_) {
    for_each_with_tokens([&](DeviceTokens& own) { adjust(own); });
    score(backend, all, true, !selects_);
  }
  if (selects_) for_each_with_tokens([&](DeviceTokens& own) { select(own); });
  threads.for_each(std::ssize(all), [&](std::int64_t i, int /*worker*/) {
    all[i].write(selects_ ? 0 : spec_.gate.spares(spec_.outputs), devices[i].asked);
  });
  if (counts_) for_each_with_tokens([&](const DeviceTokens& own) { count(own); });
  if (!pays_) return;
  if (!counts_ && !scored.training)
    return for_each_with_tokens([&](const DeviceTokens& own) { pay(own, {}); });
  const std::lock_guard lock(mutex_);
  for (DeviceTokens& own : all) unsettled_.insert_or_assign(own.facts.device, std::move(own));
}

double RouterParts::settle(Pass pass, Transport& transport, kernels::Threads threads) {
  for (Running& running : parts_) {
    if (running.sums) running.sums->gather(pass, transport);
  }
  if (!pays_) return std::numeric_limits<double>::quiet_NaN();

  std::vector<const DeviceTokens*> all;
  all.reserve(unsettled_.size());
  for (const auto& entry : unsettled_) all.push_back(&entry.second);
  const bool learns = !all.empty() && all.front()->facts.training;
  const std::size_t each = learns ? std::size_t(all.front()->all_rows) * spec_.outputs : 0;
  gradient_.assign(all.size() * each, 0);
  usable(threads).for_each(std::ssize(all), [&](std::int64_t i, int /*worker*/) {
    if (all[i]->facts.tokens > 0) pay(*all[i], std::span(gradient_).subspan(i * each, each));
  });
  unsettled_.clear();

  fill_in(transport, losses_);
  const auto middle = losses_.begin() + spec_.site.devices;
  const double mean = std::accumulate(losses_.begin(), middle, 0.0) /
                      std::max(1.0, std::accumulate(middle, losses_.end(), 0.0));
  std::ranges::fill(losses_, 0);
  return mean;
}

void RouterParts::end_step() {
  for (const Running& running : parts_) {
    if (!running.sums || !spec_.gate.adapt) continue;
    const RouterPart& part = running.part;
    for (std::int32_t unit = 0; unit < spec_.site.units_of(part.scope); ++unit) {
      RouterStep step = running.sums->of_unit(unit);
      step.settings = &part.settings;
      if (step.batches == 0) continue;
      const std::span<float> state = state_of(part, unit);
      guarded(part, "update", nullptr, [&] {
        if (part.update) {
          part.update(step, state);
        } else {
          std::ranges::transform(step.sums, state.begin(), [](double x) { return float(x); });
        }
        return unless_finite(state, "a state");
      });
    }
  }
}

}  // namespace switchyard
