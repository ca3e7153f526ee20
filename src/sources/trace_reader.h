#pragma once

#include <mutex>

#include "sources/trace_layout.h"
#include "sources/trace_source.h"

namespace switchyard {

/// One layer of one device's tokens. A trace that comes round again is kept in memory if it fits,
/// or else a layer at a time, since resampling reads it in many short runs.
class TraceReader {
 public:
  explicit TraceReader(const Experiment& experiment)
      : trace_(experiment.inputs.at("routing.trace")),
        layout_(experiment, trace_),
        width_(trace_.shape().kind == TraceKind::ids ? experiment.choice_width()
                                                     : trace_.shape().width),
        kept_(layout_.reuses()
                  ? cached_layers(layout_.used().count, experiment.settings.model.layers, width_)
                  : 0) {}

  /// [token, choice or expert]. There are weights if the trace has them.
  struct Rows {
    std::vector<float> values, weights;
    std::vector<float> padding;  ///< by token, if the trace has a mask
  };

  [[nodiscard]] const Trace& trace() const { return trace_; }

  [[nodiscard]] Rows read(Pass pass, DeviceId device) const {
    Rows all;
    const auto append = [&](const Rows& from, TokenRun run) {
      for (const auto part : {&Rows::values, &Rows::weights, &Rows::padding}) {
        if ((from.*part).empty()) continue;
        const std::int64_t each = part == &Rows::padding ? 1 : width_;
        const auto rows = std::span(from.*part).subspan(run.first * each, run.count * each);
        (all.*part).insert((all.*part).end(), rows.begin(), rows.end());
      }
    };
    const Rows* const whole = kept_.empty() ? nullptr : &whole_layer(pass.layer);
    for (const TokenRun run : layout_.runs(pass.step, device)) {
      if (whole != nullptr) {
        append(*whole, {run.first - layout_.used().first, run.count});
      } else {
        append(from_file(pass.layer, run), {0, run.count});
      }
    }
    return all;
  }

  /// A device's tokens by document, cut where a sequence ends and where `is_padding` changes.
  template <class IsPadding>
  [[nodiscard]] Documents documents(Pass pass, DeviceId device, std::int64_t sequence_length,
                                    const IsPadding& is_padding) const {
    Documents found;
    std::vector<std::pair<std::int64_t, std::int32_t>> labels;  // document and domain, by token
    for (const auto [first, count] : layout_.runs(pass.step, device)) {
      const std::vector<std::int64_t> none(count);
      const auto named = trace_.shape().has_documents ? trace_.documents(first, count) : none;
      const auto domains = trace_.shape().has_domains ? trace_.domains(first, count) : none;
      for (std::int64_t i = 0; i < count; ++i) {
        const auto domain =
            static_cast<std::int32_t>(std::clamp<std::int64_t>(domains[i], 0, INT32_MAX));
        labels.emplace_back(named[i],
                            is_padding(std::ssize(labels)) ? Documents::kPadding : domain);
      }
    }
    for (std::int64_t t = 1; t <= std::ssize(labels); ++t) {
      if (t % sequence_length == 0 || t == std::ssize(labels) || labels[t] != labels[t - 1])
        found.add(t - found.bounds.back(), labels[t - 1].second);
    }
    return found;
  }

 private:
  [[nodiscard]] Rows from_file(std::int32_t layer, TokenRun run) const {
    const Slab box{{run.first, layer, 0}, {run.count, 1, width_}};
    return {trace_.values(box),
            trace_.shape().has_weights ? trace_.weights(box) : std::vector<float>(),
            trace_.shape().has_padding ? trace_.padding(run.first, run.count, layer)
                                       : std::vector<float>()};
  }

  /// All threads are in the same layer.
  const Rows& whole_layer(std::int32_t layer) const {
    const std::lock_guard lock(mutex_);
    auto& [number, rows] = kept_[layer % kept_.size()];
    if (rows.values.empty() || number != layer)
      number = layer, rows = from_file(layer, layout_.used());
    return rows;
  }

  Trace trace_;
  TraceLayout layout_;
  std::int64_t width_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<std::int32_t, Rows>> kept_;
};

}  // namespace switchyard
