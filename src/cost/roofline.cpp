#include <algorithm>

#include "core/functions.h"
#include "cost/compute_model.h"

namespace switchyard {
namespace {

/// A roofline has no errors of its own to go by, so its range takes in that of the fitted kernels.
Estimate reaching(const Estimate& fitted, double seconds) {
  if (seconds == 0 || fitted.value == 0) return {seconds};
  const double off = logarithm(fitted.value / seconds);
  return {seconds,
          {std::max(0.0, fitted.spread.below - off), std::max(0.0, fitted.spread.above + off)}};
}

class Roofline final : public ComputeModel {
 public:
  Roofline(const Device& device, const CostSpec& spec)
      : device_(device), spec_(spec), fitted_(fitted_kernels(device, spec)) {}

  [[nodiscard]] Estimate router(double tokens) const override {
    // It reads the tokens and writes them normed, reads its weights, and writes and reads the
    // logits.
    const double experts = spec_.shape.router_outputs();
    return reaching(fitted_->router(tokens),
                    seconds(2 * tokens * spec_.shape.d_model * experts,
                            2 * tokens * spec_.shape.d_model * spec_.activation_bytes() +
                                4 * experts * (spec_.shape.d_model + 2 * tokens),
                            Precision::fp32));
  }

  [[nodiscard]] Estimate permute(double rows_read_and_written) const override {
    return reaching(fitted_->permute(rows_read_and_written), copying(rows_read_and_written));
  }

  [[nodiscard]] ExpertTimes experts(const ExpertLoad& load, double share) const override {
    const double chunks = spec_.rule.chunks;
    const double rows = load.computed / chunks;
    // Every chunk reads the weights again, of as many experts as it has rows for.
    const double own = routed(rows, std::min(load.active, rows), share);
    const double each_way = copying(load.arrived + load.computed) / chunks;
    const ExpertTimes fitted = fitted_->experts(load, share);
    const Estimate fused{fitted.experts.value + 2 * fitted.permute, fitted.experts.spread};
    return {{own, reaching(fused, own + 2 * each_way).spread}, each_way};
  }

  [[nodiscard]] Estimate shared(double tokens) const override {
    const FeedForwardShape& shape = spec_.shape;
    const double projections = 2.0 * shape.d_model * shape.latent;
    return reaching(fitted_->shared(tokens),
                    (shape.shared_experts > 0 ? dense(tokens, shape.shared_width()).value : 0) +
                        (shape.latent > 0 ? gemms(tokens, projections, projections,
                                                  2.0 * (shape.d_model + shape.latent))
                                          : 0));
  }

  [[nodiscard]] Estimate dense(double tokens, double d_ff) const override {
    return reaching(fitted_->dense(tokens, d_ff),
                    feed_forward(tokens, 1, spec_.shape.d_model, d_ff, 1));
  }

  [[nodiscard]] Estimate output(double tokens, double vocabulary) const override {
    const double weights = spec_.shape.d_model * vocabulary;
    return reaching(fitted_->output(tokens, vocabulary),
                    gemms(tokens, weights, weights, vocabulary));
  }

  [[nodiscard]] AttentionTimes attention(const AttentionShape& shape, double queries, double keys,
                                         double length) const override {
    const double weights = shape.gemm_weights();
    const double rows = (queries + keys) / 2;  // half of the weights are for each
    const double read = shape.window > 0 ? std::min<double>(length, shape.window) : length;
    const AttentionTimes fitted = fitted_->attention(shape, queries, keys, length);
    // Scores and values are two GEMMs over the sequence; their matrix never reaches memory.
    return {reaching(fitted.projections,
                     gemms(rows, weights, weights, 2.0 * shape.d_model + 4 * shape.width())),
            reaching(fitted.core, seconds(4 * queries * read * shape.width() +
                                              2 * queries * length * shape.index_width,
                                          4 * rows * shape.width() * spec_.activation_bytes(),
                                          std::min(spec_.precision, Precision::bf16)))};
  }

  [[nodiscard]] Estimate decoding(const AttentionShape& shape, double sequences, double queries,
                                  double length, Precision cache) const override {
    const double read = shape.window > 0 ? std::min<double>(length, shape.window) : length;
    // In latent attention's absorbed form, every head reads the latent as its key and its value.
    const double width =
        shape.is_latent() ? shape.heads * (shape.kv_rank + 0.5 * shape.rope_width) : shape.width();
    return reaching(
        fitted_->decoding(shape, sequences, queries, length, cache),
        seconds(sequences * queries * (4 * read * width + 2 * length * shape.index_width),
                sequences * read * shape.cached_width() * weight_bytes(cache),
                std::min(spec_.precision, Precision::bf16)));
  }

  [[nodiscard]] Estimate gemm(double m, double n, double k) const override {
    return reaching(fitted_->gemm(m, n, k), n * k > 0 ? gemms(m, n * k, n * k, n + k) : 0);
  }
  [[nodiscard]] Estimate norm(double /*tokens*/) const override { return {}; }
  [[nodiscard]] Estimate elementwise(double /*elements*/) const override { return {}; }
  [[nodiscard]] double streaming(double bytes) const override {
    return seconds(0, bytes, Precision::bf16);
  }

  [[nodiscard]] double attention_backward() const override { return 2; }

  [[nodiscard]] double row_price(double rows, double experts) const override {
    return (spec_.backward ? 3 : 1) * (routed(rows + 1, experts, 1) - routed(rows, experts, 1)) +
           (spec_.backward ? 2 : 1) * copying(4);
  }

 private:
  [[nodiscard]] double seconds(double flops, double bytes, Precision precision) const {
    const Peaks peaks = device_.peaks(precision);
    return std::max(flops / (peaks.flops * spec_.rule.compute_efficiency),
                    bytes / (peaks.bytes * spec_.rule.memory_efficiency));
  }

  [[nodiscard]] double copying(double rows) const {
    return seconds(0, rows * spec_.shape.routed_width() * spec_.activation_bytes(),
                   spec_.precision);
  }

  /// `rows` times matrices of `weights` in all, which are read once. Each row reads and writes
  /// `row_elements` activations.
  [[nodiscard]] double gemms(double rows, double weights_a_row, double weights,
                             double row_elements) const {
    return seconds(
        2 * rows * weights_a_row,
        weights * weight_bytes(spec_.precision) + rows * row_elements * spec_.activation_bytes(),
        spec_.precision);
  }

  [[nodiscard]] double feed_forward(double rows, double networks, double width, double d_ff,
                                    double share) const {
    const double weights = spec_.shape.matrices() * (width * d_ff);
    return gemms(rows, weights / share, networks * weights,
                 2 * width + spec_.shape.matrices() * d_ff);
  }

  [[nodiscard]] double routed(double rows, double networks, double share) const {
    return feed_forward(rows, networks, spec_.shape.routed_width(), spec_.shape.d_ff, share);
  }

  Device device_;
  const CostSpec& spec_;
  std::unique_ptr<ComputeModel> fitted_;
};

}  // namespace

std::unique_ptr<ComputeModel> roofline(const Device& device, const CostSpec& spec) {
  return std::make_unique<Roofline>(device, spec);
}

}  // namespace switchyard
